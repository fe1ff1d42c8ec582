// Waiting, and keeping repeated work to a bounded rate.

export function pause(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/** Gives a function that runs `task` soon. Calls during a run, or the pause after it, lead to just one more run. */
export function paced(task, pauseMs, signal) {
  let [isWanted, isRunning] = [false, false];
  return async () => {
    isWanted = true;
    if (isRunning) return;
    isRunning = true;
    try {
      while (isWanted && !signal.aborted) {
        isWanted = false;
        await task();
        await pause(pauseMs);
      }
    } finally {
      isRunning = false;
    }
  };
}
