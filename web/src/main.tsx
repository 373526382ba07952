import { render } from "preact";
import { App } from "./App";
import { watchDrafts } from "./ui/drafts";
import { ignoreRepeatedInput } from "./ui/repeats";
import "./styles/base.css";
import "./styles/layout.css";
import "./styles/content.css";
import "./styles/session.css";
import "./styles/review.css";

ignoreRepeatedInput();
watchDrafts();
render(<App />, document.body);
