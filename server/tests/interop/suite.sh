# shellcheck shell=bash
# What a suite's `run` script may use. The runner starts it in its own directory, with:
#   INTEROP_BINARY   the skidway binary, or nothing if Kafka stands in for it
#   INTEROP_WORK     an empty directory
#   INTEROP_PORT     the first of 100 free ports
set -euo pipefail

interop=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# expect WHAT EXPECTED ACTUAL
expect() {
  [[ $3 == "$2" ]] || fail "$1:"$'\n'"$(diff <(echo "$2") <(echo "$3") | head -20)"
  echo "ok: $1"
}

# expect_match WHAT REGEX ACTUAL
expect_match() {
  [[ $3 =~ $2 ]] || fail "$1: no match for '$2' in:"$'\n'"$3"
  echo "ok: $1"
}

# eventually COMMAND...: repeats it until it succeeds, for up to a minute.
eventually() {
  local deadline=$((SECONDS + 60))
  until "$@"; do
    ((SECONDS < deadline)) || fail "never succeeded: $*"
    sleep 0.2
  done
}

need() {
  command -v "$1" >/dev/null || fail "this suite needs $1; on Debian, install $2"
}

harness() {
  "$INTEROP_HARNESS" --port "$INTEROP_PORT" --directory "$INTEROP_WORK" \
    ${INTEROP_BINARY:+--skidway "$INTEROP_BINARY"} "$@"
}

# start_brokers NODES [KEY=VALUE]...: sets BOOTSTRAP. Node N keeps its data in
# $INTEROP_WORK/node-N/data. The suite fails if a node has died by the time it ends.
start_brokers() {
  coproc brokers { harness brokers "$@"; }
  # shellcheck disable=SC2034 # The trap uses it.
  brokers_process=$! brokers_input=${brokers[1]}
  read -r -u "${brokers[0]}" BOOTSTRAP || fail "the brokers did not start"
  export BOOTSTRAP
  trap 'exec {brokers_input}>&-; wait "$brokers_process" || exit 1' EXIT
}

# Puts the pinned Python packages, and the modules in python/, on the path.
use_python() {
  local venv
  venv=${XDG_CACHE_HOME:-$HOME/.cache}/skidway/python-$(sha256sum <"$interop/requirements.txt" | head -c 12)
  if [[ ! -e $venv/complete ]]; then
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check -r "$interop/requirements.txt"
    touch "$venv/complete"
  fi
  export PYTHONPATH=$interop/python
  export PATH=$venv/bin:$PATH PYTHONDONTWRITEBYTECODE=1 PYTEST_ADDOPTS='-p no:cacheprovider'
}

# Puts Helm on the path: the machine's own, or else conda-forge's.
use_helm() {
  local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/skidway/helm-4.2.0
  if ! command -v helm >/dev/null && [[ ! -x $prefix/bin/helm ]]; then
    command -v micromamba >/dev/null || fail "this suite needs helm, or micromamba to install it"
    micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge kubernetes-helm=4.2.0
  fi
  export PATH=$PATH:$prefix/bin
}

# Puts Kafka's client and tools on the class path.
use_java() {
  need java default-jdk-headless
  CLASSPATH=$(harness classpath)
  export CLASSPATH
}

# run_java CLASS [ARGUMENT]...
run_java() {
  timeout 300 java -XX:+UseSerialGC -XX:TieredStopAtLevel=1 \
    -Dorg.slf4j.simpleLogger.defaultLogLevel=warn "$@"
}

# kafka_tool CLASS [ARGUMENT]...: one of org.apache.kafka.tools, aimed at the brokers.
kafka_tool() {
  run_java "org.apache.kafka.tools.$1" --bootstrap-server "$BOOTSTRAP" "${@:2}"
}
