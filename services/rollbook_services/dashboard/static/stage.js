// Shows one view. Its controls stay as they are while its content is drawn again.
//
// A view is a function of the stage that gives {title, about, controls, load(signal), draw(data)}.

import { fill, h, refill } from "./dom.js";
import { currentRoute, linkWith } from "./route.js";

export class Stage {
  #content = h("div.content");
  #view;
  #loading = null;
  #drawn = "";

  /** The run on show is `run`, and `runs` has them all. */
  constructor(main, makeView, runs) {
    this.runs = runs;
    const { title, about, controls } = (this.#view = makeView(this));
    document.title = [title, this.run?.name, "Rollbook"].filter(Boolean).join(" · ");
    const heading = h("div.heading", h("h1", title), h("p", about));
    fill(main, about && heading, controls && h("div.controls", controls), this.#content);
  }

  get params() {
    return currentRoute().params;
  }

  get run() {
    return this.runs.find((run) => run.key === this.params.run);
  }

  change(params) {
    history.replaceState(null, "", linkWith({ page: null, ...params }));
    this.load();
  }

  /** Catch up with the log, unless that would disturb the reader. */
  async follow() {
    if (this.#loading || !getSelection().isCollapsed) return false;
    return this.load();
  }

  /** Resolves to whether the view is now up to date. */
  async load() {
    this.close();
    const { signal } = (this.#loading = new AbortController());
    this.#content.ariaBusy = "true";
    try {
      const data = await this.#view.load(signal);
      const signature = JSON.stringify([data, this.params]);
      if (signal.aborted) return false;
      if (signature !== this.#drawn) refill(this.#content, this.#view.draw(data));
      this.#drawn = signature;
      return true;
    } catch (error) {
      if (signal.aborted) return false;
      this.#drawn = "";
      fill(this.#content, h("p.notice.bad", { role: "alert" }, error.message));
      return false;
    } finally {
      if (!signal.aborted) [this.#loading, this.#content.ariaBusy] = [null, "false"];
    }
  }

  close() {
    this.#loading?.abort();
  }
}
