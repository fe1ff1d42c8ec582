// The sound of a new alert, for those who turn it on. The browser remembers the choice.

import { unlessRefused } from "../place.js";

const SETTING = "sound";
const START_MS = 500; // a sound device that is allowed to start has done so by then

/** Fires "change" when `isChimeHeldBack` may have changed. */
export const chimeEvents = new EventTarget();
let audio = null;
let isStarting = false;
let quietUntil = 0; // a burst of alerts rings once

export function isChimeOn() {
  return audio !== null;
}

/** After a reload, a browser may allow no sound until the next click or key press. */
export function isChimeHeldBack() {
  return !isStarting && audio?.state === "suspended" && !navigator.userActivation?.hasBeenActive;
}

export function setChime(isOn) {
  unlessRefused(() => (isOn ? localStorage.setItem(SETTING, "on") : localStorage.removeItem(SETTING)));
  openAudio(isOn);
  chime();
}

export function chime() {
  if (!audio || isChimeHeldBack() || performance.now() < quietUntil) return;
  quietUntil = performance.now() + 1000;
  [660, 880].forEach((frequency, place) => {
    const start = audio.currentTime + 0.18 * place;
    const [tone, volume] = [new OscillatorNode(audio, { frequency }), new GainNode(audio)];
    volume.gain.setValueAtTime(0.2, start);
    volume.gain.exponentialRampToValueAtTime(0.001, start + 0.5);
    tone.connect(volume).connect(audio.destination);
    tone.start(start);
    tone.stop(start + 0.5);
  });
}

function openAudio(isOn) {
  audio?.close();
  audio = isOn ? new AudioContext() : null;
  const tell = () => {
    isStarting = false;
    chimeEvents.dispatchEvent(new Event("change"));
  };
  isStarting = true;
  audio?.addEventListener("statechange", tell);
  setTimeout(tell, START_MS);
}

if (unlessRefused(() => localStorage.getItem(SETTING))) openAudio(true);
for (const type of ["click", "keydown"]) {
  addEventListener(type, () => audio?.resume().catch(() => {})); // it fails if that very click turns the sound off
}
