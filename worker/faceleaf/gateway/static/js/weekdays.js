// A rule's days, which the gateway writes as "mon-fri" or "sat,sun".

export const WEEKDAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];

export function dayName(day) {
  return day[0].toUpperCase() + day.slice(1);
}

/** Each day of the text, from Monday. A range may run through the weekend. No text stands for every day. */
export function daysIn(text) {
  const ranges = (text ?? "mon-sun").toLowerCase().split(",");
  const covers = (place) => (range) => {
    const [first, last = first] = range.split("-").map((day) => WEEKDAYS.indexOf(day.trim()));
    return (place - first + 7) % 7 <= (last - first + 7) % 7;
  };
  return WEEKDAYS.filter((_, place) => ranges.some(covers(place)));
}

export function daysInWords(text) {
  const days = daysIn(text);
  const isRun = WEEKDAYS.indexOf(days.at(-1)) - WEEKDAYS.indexOf(days[0]) === days.length - 1;
  if (days.length === WEEKDAYS.length) return "Every day";
  return isRun && days.length > 2 ? `${dayName(days[0])} to ${dayName(days.at(-1))}` : days.map(dayName).join(", ");
}
