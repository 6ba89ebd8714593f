// Opens the view that the address names, and asks the server for news while the page is in sight.

import { get, NeedsToken } from "./api.js";
import { fill } from "./dom.js";
import "./keys.js";
import { currentRoute, linkTo } from "./route.js";
import { isFollowing, showProblem, showShell } from "./shell.js";
import { signInForm, takeTokenFromAddress } from "./sign_in.js";
import { Stage } from "./stage.js";
import { VIEWS } from "./views.js";

const POLL_MS = 1500;
const main = document.querySelector("main");
let news = null;
let stage = null;
let shown = "";
let timer;

function open() {
  const { view, params } = currentRoute();
  const { runs } = news;
  const name = VIEWS.has(view) && runs.length ? view : runs.length === 1 ? "curves" : "runs";
  const run = params.run ?? runs.toSorted((a, b) => b.latest - a.latest)[0]?.key;
  history.replaceState(null, "", linkTo(name, { ...params, run }));
  stage?.close();
  stage = new Stage(main, VIEWS.get(name).make, runs);
  shown = "";
  showShell(news);
  stage.load();
}

async function poll() {
  clearTimeout(timer);
  try {
    if (!document.hidden || !news) await catchUp();
  } catch (error) {
    if (error instanceof NeedsToken) return askForToken(error.message);
    showProblem(error.message);
  }
  timer = setTimeout(poll, POLL_MS);
}

async function catchUp() {
  const hadRuns = news?.runs.length;
  news = await get("runs", { run: currentRoute().params.run });
  if (!stage || (!hadRuns && news.runs.length)) return open();
  showShell(news);
  stage.runs = news.runs;
  const latest = JSON.stringify(news.runs);
  if (latest !== shown && isFollowing() && (await stage.follow())) shown = latest;
}

function askForToken(refusal) {
  stage?.close();
  [news, stage] = [null, null];
  fill(main, signInForm(refusal, poll)).querySelector("input").focus();
}

addEventListener("hashchange", () => {
  if (takeTokenFromAddress()) return location.reload();
  if (!news) return;
  const keepsFocus = document.activeElement.matches("#run");
  open();
  scrollTo(0, 0);
  if (!keepsFocus) main.focus({ preventScroll: true });
});

takeTokenFromAddress();
poll();
