# shellcheck shell=bash
# What every script starts from. Messages go to stderr, because stdout belongs to the command being run.

repo=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")

say() { printf '%s\n' "$*" >&2; }

die() {
  say "${0##*/}: $*"
  exit 2
}

# Prints the comment at the head of the running script.
usage() { sed -n '2,/^[^#]/s/^# \?//p' "$0"; }

scratch=$(mktemp -d -t millrace.XXXXXX)
trap 'rm -rf "$scratch"' EXIT

# shellcheck source=scripts/lib/packages.sh
source "$repo/scripts/lib/packages.sh"
# shellcheck source=scripts/lib/stage.sh
source "$repo/scripts/lib/stage.sh"

# Debian's packages install for Debian's interpreter, whichever python3 comes first in PATH.
python=${PYTHON:-${MILLRACE_PACK:+python3}}
python=${python:-/usr/bin/python3}
export PYTHONUNBUFFERED=1

# Runs Python with the harness importable, passing on a termination so that it can stop its servers.
run_python() {
  local child status=0
  PYTHONPATH=$repo/test:$repo/bench${MILLRACE_PACK:+:$MILLRACE_PACK/python}${test_packages:+:$test_packages} \
    env --default-signal=INT,QUIT "$python" "$@" <&0 &
  child=$!
  trap 'kill -TERM "$child"' TERM HUP
  trap : INT
  while [[ -d /proc/$child ]]; do wait "$child" || true; done
  wait "$child" || status=$?
  trap - TERM HUP INT
  return "$status"
}
