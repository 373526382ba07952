import { Store } from "../store";

/** The same width as in layout.css. */
const query = matchMedia("(width <= 760px)");

/** Whether the window has room for only one pane. */
export const narrow = new Store(query.matches);
query.addEventListener("change", () => narrow.set(query.matches));
