"""The commands by job, as `faceleaf --help` lists them. Kept apart from the commands, so that the list imports none."""

JOBS = {
    "Try it": {
        "demo": "Store and search faces on temporary servers, and print what was measured",
        "local": "Run Kafka and Redis on this machine, for development",
    },
    "Set up a gallery": {
        "create": "Create a gallery and its topics",
        "configure": "Show or change its settings",
        "calibrate": "Find the match threshold for a false-match rate",
        "grant": "Give a Kafka account the least ACLs for its roles",
        "reembed": "Copy a gallery to a new one, for another face model",
        "drop": "Delete a gallery and its topics",
    },
    "Run the service": {
        "serve": "Run a worker",
        "gateway": "Serve the HTTP API and the web console",
        "cameras": "Run a site's cameras from one file, and list their health",
        "key": "Add, list and revoke API keys",
    },
    "Add faces": {
        "enroll": "Add people from folders of photos",
        "import": "Add vectors from NumPy, CSV, JSON or Parquet files",
        "camera": "Send faces from a video or camera stream",
        "pca": "Fit a PCA feature extractor on photos",
    },
    "Search and alert": {
        "search": "Find the nearest faces to a photo, vectors or a stored face",
        "verify": "Check whether a face is a given person's",
        "visits": "List when and where a person, or the face in a photo, was seen",
        "watchlist": "Choose who raises alerts",
        "rule": "Choose where and when they do, and alert on strangers",
        "alerts": "Print alerts as they are raised, or past ones",
        "verdict": "Mark an alert as seen, right or wrong",
        "exclusions": "List, find and remove the look-alikes that were marked wrong",
    },
    "Manage people and faces": {
        "people": "List people, or list or export one person's faces",
        "label": "Give faces a name",
        "rename": "Rename a person, or merge two",
        "update": "Change fields of faces",
        "group": "Cluster unnamed faces into probable people",
        "delete": "Delete faces by id",
        "erase": "Erase a person, and keep their faces out",
    },
    "Check on it": {
        "status": "Show a gallery's size, lag, index and workers",
        "galleries": "List all galleries",
        "doctor": "Check the servers and workers, and name each fix",
        "destinations": "Check the delivery of alerts to webhooks, chats and phones",
        "rejected": "Print the events that workers refused, and why",
        "map": "Plot the gallery, to find junk faces",
    },
    "Back up and repair": {
        "export": "Back up a gallery to a snapshot file",
        "restore": "Restore a gallery from a snapshot",
        "reattach": "Resume after Kafka lost events",
        "migrate": "Convert a gallery that an older version stored",
        "rebuild": "Rebuild the search index now",
    },
}
