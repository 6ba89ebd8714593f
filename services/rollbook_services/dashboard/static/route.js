// The address holds all that a view shows, as in #/rollouts?run=first&q=sorted, so it can be shared.

export function currentRoute() {
  const [, view, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return { view, params: Object.fromEntries(new URLSearchParams(query)) };
}

export function queryOf(params) {
  const given = Object.entries(params).filter(([, value]) => value != null && value !== "");
  const query = String(new URLSearchParams(given)).replaceAll("%2F", "/").replaceAll("%2C", ",");
  return query && `?${query}`;
}

/** A view of the run that is on show, unless `params` names another. */
export const linkTo = (view, params = {}) =>
  `#/${view}${queryOf({ run: currentRoute().params.run, ...params })}`;
export const eventLink = (id) => linkTo("event", { id });

export function linkWith(changes) {
  const { view, params } = currentRoute();
  return linkTo(view, { ...params, ...changes });
}

export function openStep(first, last = first) {
  location.hash = linkTo("rollouts", { first, last });
}
