"""Finding a recipe by its entry point or its import path."""

from functools import cache
from importlib.metadata import entry_points
from typing import Any

from rollbook.errors import RollbookError
from rollbook.recipes.recipe import Recipe, imported


@cache
def find_recipe(name: str) -> type[Recipe[Any, Any]]:
    """`name` is an entry point in the group `rollbook.recipes`, or `package.module:Class`."""
    path = name
    if ":" not in name:
        installed = {point.name: point.value for point in entry_points(group="rollbook.recipes")}
        if name not in installed:
            known = ", ".join(sorted(installed))
            raise RollbookError(
                f"unknown recipe {name!r}: use {known}, or an import path like my_module:MyRecipe"
            )
        path = installed[name]
    recipe = imported(path, "recipe")
    if not (isinstance(recipe, type) and issubclass(recipe, Recipe)):
        raise RollbookError(f"{path} is not a subclass of rollbook.recipes.recipe.Recipe")
    return recipe
