import { useEffect, useState } from "preact/hooks";
import { request } from "../api/client";
import type { Schemas } from "../api/types";
import { count } from "../format";
import { Action } from "../ui/Action";

/** SVG is left out: opened from a blob address, its scripts would be this page's. */
const PICTURE = /^image\/(png|jpeg|gif|webp)$/;

/** A plain link would not carry the proof of sign-in. */
export async function download(path: string, name: string) {
  const bytes = await (await request(path)).arrayBuffer();
  const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}

export function Attachments({ session, items }: { session: string; items?: Schemas["Attachment"][] }) {
  if (!items?.length) return null;
  return (
    <div class="actions attachments">
      {items.map(({ blob, media_type, size }) => {
        const path = `/sessions/${session}/blobs/${blob}`;
        return PICTURE.test(media_type) ? (
          <Picture key={blob} path={path} />
        ) : (
          <Action key={blob} run={() => download(path, "output.txt")}>
            Download the whole output ({count(size)} bytes)
          </Action>
        );
      })}
    </div>
  );
}

function Picture({ path }: { path: string }) {
  const [source, setSource] = useState<string | null>();
  useEffect(() => {
    const loading = request(path)
      .then(async (response) => URL.createObjectURL(await response.blob()))
      .catch(() => null);
    void loading.then(setSource);
    return () => void loading.then((url) => url && URL.revokeObjectURL(url));
  }, [path]);
  if (source === null) return <span class="muted small">The image could not be loaded.</span>;
  return source ? <img src={source} alt="Attached image" /> : null;
}
