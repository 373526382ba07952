import { post, remove, request } from "../api/client";
import { useQuery } from "../api/query";
import type { Schemas } from "../api/types";
import { Destroy } from "../ui/Action";
import { Code } from "../ui/Code";
import { DialogButton } from "../ui/Dialog";
import { Check, Form, type Values } from "../ui/Form";
import { Notices } from "../ui/Notices";
import { List, Loaded, Row, Section } from "../ui/Page";
import { Source } from "./Source";

const pathOf = (name: string) => `/skills/${encodeURIComponent(name)}`;
const getText = async (path: string, signal?: AbortSignal) => (await request(path, { signal })).text();

export function Skills() {
  const skills = useQuery<Schemas["SkillList"]>("/skills", ["settings"]);
  const install = ({ replace, ...source }: Values) => post("/skills", { ...source, replace: replace !== undefined });
  const add = (
    <DialogButton label="Add skills">
      {(close) => (
        <Form submit="Add" onSubmit={(values) => install(values).then(close)}>
          <Source />
          <Check label="Replace installed skills that have the same names" name="replace" />
        </Form>
      )}
    </DialogButton>
  );
  return (
    <Section title="Skills" actions={add}>
      <Notices notes={skills.data?.warnings} />
      <List query={{ ...skills, data: skills.data?.items }} empty="No skills are installed.">
        {(skill) => (
          <Row key={skill.name} title={`$${skill.name}`} detail={skill.description}>
            <span class="badge">{skill.source}</span>
            <DialogButton class="quiet" label="View" title={skill.name}>
              {() => <Instructions skill={skill} />}
            </DialogButton>
            {skill.source === "drover" && (
              <Destroy
                verb="Remove"
                what={skill.name}
                effect="Its folder is deleted from Drover's home, and agents can no longer use it."
                run={() => remove(pathOf(skill.name))}
              />
            )}
          </Row>
        )}
      </List>
    </Section>
  );
}

function Instructions({ skill: { name, entry, source } }: { skill: Schemas["Skill"] }) {
  return (
    <>
      <p class="muted small">
        From <code>{entry}</code>.{" "}
        {source === "user" && "Other agents use that folder too, so Drover does not remove it."}
      </p>
      <Loaded query={useQuery(`${pathOf(name)}/files/SKILL.md`, [], getText)}>{(text) => <Code text={text} />}</Loaded>
    </>
  );
}
