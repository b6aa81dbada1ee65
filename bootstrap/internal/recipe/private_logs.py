# Python's logging makes a log 0644, at first and after each rotation. LOGS, MODE and GROUP come from hpc-agent.
import grp, logging, os

plain_open = logging.FileHandler._open

def protect(path):
    is_new = not os.path.exists(path)
    log = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
    try:
        os.fchmod(log, MODE if is_new else os.fstat(log).st_mode & MODE)
        os.fchown(log, -1, grp.getgrnam(GROUP).gr_gid)
    finally:
        os.close(log)

def private_open(handler):
    if os.path.basename(handler.baseFilename) in LOGS:
        try:
            protect(handler.baseFilename)
        except (OSError, KeyError):
            pass  # there is no such group, or the log is not ours to change
    return plain_open(handler)

logging.FileHandler._open = private_open
