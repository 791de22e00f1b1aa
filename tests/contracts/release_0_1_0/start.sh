# Runs at every container start: fetch the worker, check it, become it.
for home in "$VASTFLEET_HOME" "${HOME:+$HOME/.vastfleet}" "${TMPDIR:-/tmp}/vastfleet"; do
  dir=$home/${VASTFLEET_WORKER_TOKEN%%.*}
  [ -n "$home" ] && (umask 077; mkdir -p "$dir") 2>/dev/null && [ -w "$dir" ] && break
done
export VASTFLEET_STATE_DIR="$dir"
python=$(command -v python3 || command -v python)
instance=${VASTFLEET_VAST_URL%/}/api/v0/instances/$CONTAINER_ID/
trap 'exit 0' TERM INT

fetch() {
  [ -n "$python" ] && "$python" -c '
import sys
if sys.version_info < (3, 8): sys.exit("vastfleet: the image needs Python 3.8 or later")
import hashlib, os, pathlib, signal, urllib.request as web
signal.alarm(120)
env, path = os.environ, pathlib.Path(sys.argv[1])
sha = env["VASTFLEET_WORKER_SHA256"]
def good(data): return hashlib.sha256(data).hexdigest() == sha
try:
  if not (path.exists() and good(path.read_bytes())):
    request = web.Request(env["VASTFLEET_URL"].rstrip("/") + "/worker/" + sha, None, {"User-Agent": "vastfleet-worker"})
    request.add_unredirected_header("Authorization", "Bearer " + env["VASTFLEET_WORKER_TOKEN"])
    data = web.urlopen(request, timeout=30).read(1 << 25)
    if not good(data): raise ValueError("its hash is wrong")
    part = path.with_suffix(".%d" % os.getpid())
    part.write_bytes(data)
    part.replace(path)
except Exception as error: sys.exit("vastfleet: cannot fetch the worker: %s" % error)
' "$dir/worker.pyz"
}

# Any one client will do: an image with no usable Python must stop billing too.
destroy() {
  auth="Bearer $CONTAINER_API_KEY"
  if [ -n "$python" ] && "$python" -c '
import sys, urllib.request as web
request = web.Request(sys.argv[1], b"{}", {"Authorization": sys.argv[2], "Content-Type": "application/json", "User-Agent": "vastfleet-worker"}, method="DELETE")
try: print(web.urlopen(request, timeout=30).read())
except web.HTTPError as error: print(error.read())
' "$instance" "$auth"; then return; fi
  json="Content-Type: application/json"
  curl -sm 30 -X DELETE -d '{}' -H "$json" -H "Authorization: $auth" "$instance" ||
    wget -qO- -T 30 -t 1 --max-redirect=0 --method=DELETE --body-data='{}' \
      --header="$json" --header="Authorization: $auth" "$instance"
} 2>/dev/null

nap() { sleep "$1" >/dev/null 2>&1 & wait $!; }

# The worker keeps the same count, of seconds that the manager has not accepted this box.
unaccepted=$(cat "$dir/unaccepted_s" 2>/dev/null)
case $unaccepted in '' | *[!0-9]*) unaccepted=0 ;; esac
[ -n "$python" ] || echo "vastfleet: the image needs Python 3.8 or later" >&2
pause=1
before=$(date +%s)
until fetch; do
  now=$(date +%s)
  gap=$((now - before))
  before=$now
  # A longer gap is a frozen container or a changed clock.
  [ $gap -gt 0 ] && [ $gap -lt 300 ] && unaccepted=$((unaccepted + gap))
  echo $unaccepted >"$dir/unaccepted_s"
  if [ $unaccepted -ge "${VASTFLEET_ABANDONED_S%.*}" ]; then
    echo "vastfleet: abandoned, so destroying this instance" >&2
    if destroy | grep -Eq '"success": *true|no_such_instance|"not_found"'; then
      while :; do nap 5; done
    fi
  fi
  nap $pause
  [ $pause -lt 15 ] && pause=$((pause + 1))
done
exec "$python" "$dir/worker.pyz"
