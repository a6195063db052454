"""Limits on the size and duration of requests. They bound the work that one client can cause."""

MAX_BODY_BYTES = 1 << 20
MAX_QUESTION_CHARACTERS = 16_000  # also of the history that is read, and of all choices
MAX_NEW_TOKENS = 1024
MAX_ABOUT, MAX_CHOICES, MAX_EMBEDDED_NODES = 64, 256, 256
MAX_NAME_CHARACTERS = 1000  # of an id, a choice, a stop sequence or a search text

HEADER_TIMEOUT_SECONDS = 10.0
BODY_TIMEOUT_SECONDS = 10.0
WRITE_TIMEOUT_SECONDS = 30.0
HEARTBEAT_SECONDS = 5.0
SHUTDOWN_GRACE_SECONDS = 3.0

DEFAULT_MAX_BATCH, DEFAULT_MAX_QUEUE = 16, 64
