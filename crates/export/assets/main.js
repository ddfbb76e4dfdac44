// Opens the page.

import { loadProfile } from "./data.js";
import { byId } from "./elements.js";
import { noticeItem, setTheme } from "./header.js";
import { Page } from "./page.js";

setTheme(matchMedia("(prefers-color-scheme: dark)").matches);
const opened = loadProfile(byId("data").textContent).then(profile => {
  const page = new Page(profile);
  // bench/export.sh reads this.
  requestAnimationFrame(() => console.debug(`opened in ${performance.now().toFixed()} ms`));
  return page;
});
opened.catch(error => byId("warnings").append(noticeItem({ warning: true, text: `this page is damaged, or the browser is too old: ${error}` })));
