"""The JSON that the page reads. Nothing here writes."""

import json
import math
import time
from typing import Any, TypeVar

from aiohttp import web
from pydantic import BaseModel, ValidationError

from rollbook.errors import RollbookError, StorageError
from rollbook.events import EVENT_ID
from rollbook.history.explain import events_around
from rollbook.printable import printable
from rollbook_services.dashboard.catalogue import Catalogue
from rollbook_services.dashboard.detail import detail
from rollbook_services.dashboard.query import Query, Steps
from rollbook_services.dashboard.watch import Watch

M = TypeVar("M", bound=BaseModel)


class Api:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue

    def routes(self) -> list[web.RouteDef]:
        of_a_run = (self.settings, self.curves, self.timing, self.items, self.event)
        return [
            web.get("/api/runs", self.runs),
            *(web.get(f"/api/runs/{{run}}/{handler.__name__}", handler) for handler in of_a_run),
        ]

    async def runs(self, request: web.Request) -> web.Response:
        """`run` is the one on show, whose whole log is wanted."""
        catalogue = self._catalogue
        if watch := catalogue.watches.get(request.query.get("run", "")):
            watch.wanted.set()
        return _json({"runs": catalogue.summaries(), "problem": catalogue.problem, "now": time.time()})

    async def settings(self, request: web.Request) -> web.Response:
        return _json(self._watch(request).settings)

    async def curves(self, request: web.Request) -> web.Response:
        steps = _parsed(Steps, request)
        return _json(self._watch(request).curves.between(steps.first, steps.last))

    async def timing(self, request: web.Request) -> web.Response:
        steps, watch = _parsed(Steps, request), self._watch(request)
        watch.wanted.set()
        return _json(watch.timing.between(steps.first, steps.last))

    async def items(self, request: web.Request) -> web.Response:
        query, watch = _parsed(Query, request), self._watch(request)
        watch.wanted.set()
        reading = watch.reading
        try:
            found = await watch.store.find(query)
        except StorageError as error:
            raise web.HTTPServiceUnavailable(text=str(error)) from None
        return _json({**found, "facets": watch.items.facets(query.kind), "reading": reading})

    async def event(self, request: web.Request) -> web.Response:
        id, watch = request.query.get("id", ""), self._watch(request)
        if not EVENT_ID.fullmatch(id):
            raise web.HTTPBadRequest(text="That is not an event id. They look like 3/solve/deduction/0/2.")
        try:
            return _json(detail(id, await events_around(watch.log, watch.name, id)))
        except RollbookError as error:
            status = web.HTTPServiceUnavailable if isinstance(error, StorageError) else web.HTTPNotFound
            raise status(text=str(error)) from None

    def _watch(self, request: web.Request) -> Watch:
        if not (watch := self._catalogue.watches.get(request.match_info["run"])):
            raise web.HTTPNotFound(text="This dashboard does not show that run.")
        return watch


def _parsed(model: type[M], request: web.Request) -> M:
    try:
        return model.model_validate(dict(request.query))
    except ValidationError as error:
        problem = error.errors()[0]
        raise web.HTTPBadRequest(text=f"Bad {problem['loc'][0]}: {problem['msg']}.") from None


def _json(data: Any) -> web.Response:
    text = json.dumps(_inert(data), separators=(",", ":"), allow_nan=False)
    return web.Response(text=text, content_type="application/json", headers={"Cache-Control": "no-store"})


def _inert(data: Any) -> Any:
    """Escapes and marks that reorder text are spelt out, so that they show, and are harmless when copied."""
    match data:
        case float():
            return data if math.isfinite(data) else None
        case str():
            return printable(data)
        case list():
            return [_inert(value) for value in data]
        case dict():
            return {printable(name): _inert(value) for name, value in data.items()}
    return data
