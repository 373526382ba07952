const PATHS = {
  inbox: "M2 9l2-6h8l2 6v4H2zM2 9h3.5l1 2h3l1-2H14",
  sessions: "M2.5 3h11v8H7l-3 2.5V11H2.5z",
  changes: "M4.5 2.5v7M4.5 9.5a2 2 0 100 4 2 2 0 000-4zM11.5 2.5a2 2 0 100 4 2 2 0 000-4zM11.5 6.5c0 3-2 5-5 5",
  schedules: "M8 2a6 6 0 100 12A6 6 0 008 2zM8 5v3l2 1.5",
  workflows: "M2 2.5h4.5v4H2zM9.5 9.5H14v4H9.5zM4.25 6.5v5H9.5",
  usage: "M3 13.5V8M8 13.5v-11M13 13.5V6",
  environments: "M2.5 2.5h11v4.5h-11zM2.5 9h11v4.5h-11zM5 4.75h.1M5 11.25h.1",
  settings: "M2 5h6m3 0h3M2 11h3m3 0h6M8 3.5h3v3H8zM5 9.5h3v3H5z",
  device: "M8 2.5a2.5 2.5 0 100 5 2.5 2.5 0 000-5zM3 14c0-5.5 10-5.5 10 0",
  check: "M3 8.5l3.5 3.5L13 4.5",
  close: "M4 4l8 8M12 4l-8 8",
  plus: "M8 3v10M3 8h10",
  back: "M10 3L5 8l5 5",
  more: "M3 8h.5M7.75 8h.5M12.5 8h.5",
  image: "M2 3h12v10H2zM2 11l4-4 4 4 1.5-1.5L14 12M11 6h.1",
  warning: "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.1",
};

export type IconName = keyof typeof PATHS;

export function Icon({ name }: { name: IconName }) {
  return (
    <svg class="icon" viewBox="0 0 16 16" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}
