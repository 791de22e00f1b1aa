# Runs at every container start: fetch the worker bundle, verify its SHA-256, and exec it.
for state_root in "$VASTFLEET_HOME" "${HOME:+$HOME/.vastfleet}" "${TMPDIR:-/tmp}/vastfleet"; do
  state_dir=$state_root/${VASTFLEET_WORKER_TOKEN%%.*}
  [ -n "$state_root" ] && (umask 077; mkdir -p "$state_dir") 2>/dev/null && [ -w "$state_dir" ] && break
done
export VASTFLEET_STATE_DIR="$state_dir"
python=$(command -v python3 || command -v python)
instance_url=${VASTFLEET_VAST_URL%/}/api/v0/instances/$CONTAINER_ID/
trap 'exit 0' TERM INT

fetch_worker() {
  [ -n "$python" ] && "$python" -c '
import sys
if sys.version_info < (3, 8): sys.exit("vastfleet: the image needs Python 3.8 or later")
import base64, hashlib, os, pathlib, signal, urllib.request as http, zlib
signal.alarm(120)
env, path = os.environ, pathlib.Path(sys.argv[1])
sha256 = env["VASTFLEET_WORKER_SHA256"]
def is_valid(data): return hashlib.sha256(data).hexdigest() == sha256
def create_opener():
  if "VASTFLEET_LISTEN" not in env: return http.build_opener()
  # The manager connects to this instance. listener.py is in the environment, as it does not fit in this script.
  source = "".join(env[name] for name in sorted(env) if name.startswith("VASTFLEET_LISTENER_PY_"))
  exec(zlib.decompress(base64.b64decode(source)), globals())
  listener = ManagerListener(env)
  listener.start_accepting()
  return listener
try:
  if not (path.exists() and is_valid(path.read_bytes())):
    request = http.Request(env["VASTFLEET_URL"].rstrip("/") + "/worker/" + sha256, None, {"User-Agent": "vastfleet-worker"})
    request.add_unredirected_header("Authorization", "Bearer " + env["VASTFLEET_WORKER_TOKEN"])
    timeout_s = min(30, 1 + float(env["VASTFLEET_ABANDONED_S"]))
    with create_opener().open(request, timeout=timeout_s) as response: data = response.read(1 << 25)
    if not is_valid(data): raise ValueError("its SHA-256 is not " + sha256)
    temp_path = path.with_suffix(".%d" % os.getpid())
    temp_path.write_bytes(data)
    temp_path.replace(path)
except Exception as error: sys.exit("vastfleet: cannot fetch the worker: %s" % error)
' "$state_dir/worker.pyz"
}

# Falls back to curl and wget: an image with no usable Python must stop billing too.
destroy_instance() {
  auth="Bearer $CONTAINER_API_KEY"
  if [ -n "$python" ] && "$python" -c '
import sys, urllib.request as http
request = http.Request(sys.argv[1], b"{}", {"Authorization": sys.argv[2], "Content-Type": "application/json", "User-Agent": "vastfleet-worker"}, method="DELETE")
try: print(http.urlopen(request, timeout=30).read())
except http.HTTPError as error: print(error.read())
' "$instance_url" "$auth"; then return; fi
  json_header="Content-Type: application/json"
  curl -sm 30 -X DELETE -d '{}' -H "$json_header" -H "Authorization: $auth" "$instance_url" ||
    wget -qO- -T 30 -t 1 --max-redirect=0 --method=DELETE --body-data='{}' \
      --header="$json_header" --header="Authorization: $auth" "$instance_url"
} 2>/dev/null

sleep_interruptibly() { sleep "$1" >/dev/null 2>&1 & wait $!; }

# Seconds since the manager last accepted this instance. The worker updates the same file.
unaccepted_s=$(cat "$state_dir/unaccepted_s" 2>/dev/null)
case $unaccepted_s in '' | *[!0-9]*) unaccepted_s=0 ;; esac
[ -n "$python" ] || echo "vastfleet: the image needs Python 3.8 or later" >&2
delay_s=1
last_tick_at=$(date +%s)
until fetch_worker; do
  now=$(date +%s)
  elapsed_s=$((now - last_tick_at))
  last_tick_at=$now
  # A value outside this range means a frozen container or a clock change.
  [ $elapsed_s -gt 0 ] && [ $elapsed_s -lt 300 ] && unaccepted_s=$((unaccepted_s + elapsed_s))
  echo $unaccepted_s >"$state_dir/unaccepted_s"
  if [ $unaccepted_s -ge "${VASTFLEET_ABANDONED_S%.*}" ]; then
    echo "vastfleet: not accepted by the manager for $unaccepted_s s; destroying this instance" >&2
    if destroy_instance | grep -Eq '"success": *true|no_such_instance|"not_found"'; then
      while :; do sleep_interruptibly 5; done
    fi
  fi
  sleep_interruptibly $delay_s
  [ $delay_s -lt 15 ] && delay_s=$((delay_s + 1))
done
exec "$python" "$state_dir/worker.pyz"
