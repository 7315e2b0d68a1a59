# shellcheck shell=bash
# shellcheck disable=SC2154  # repo comes from common.sh
# Finds or installs PostgreSQL and the other packages that the scripts need.

# The version of clang and clang-tidy. Earlier ones spend most of their time checking the system's headers.
# shellcheck disable=SC2034
llvm=22

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Installs those of the named Debian packages that are missing. On other systems they are the user's to provide.
install_packages() {
  [[ -z ${MILLRACE_PACK:-} && -e /etc/debian_version ]] || return 0
  local package missing=() status=0
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  say "Installing ${missing[*]}"
  # Debian's server package would otherwise create and start a cluster on port 5432.
  local no_cluster=/etc/postgresql-common/createcluster.d/pg_millrace.conf
  as_root apt-get update -qq >&2
  as_root install -D -m 644 "$repo/scripts/lib/createcluster.conf" "$no_cluster"
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" \
    >&2 </dev/null || status=$?
  as_root rm -f "$no_cluster"
  return "$status"
}

has_server() {
  [[ -x $("$1" --bindir 2>/dev/null)/postgres && -e $("$1" --includedir-server)/postgres.h ]]
}

# Sets PG_CONFIG to the one given, else the one in PATH if it has a server and headers, else Debian's.
choose_postgres() {
  if [[ -z ${PG_CONFIG:-} ]] && ! has_server pg_config; then
    [[ -e /etc/debian_version ]] || die "no PostgreSQL server with headers found: set PG_CONFIG"
    local major
    major=$(compgen -G '/usr/lib/postgresql/*/bin/postgres' | cut -d/ -f5 | sort -n | tail -1) || {
      as_root apt-get update -qq >&2
      major=$(apt-cache depends postgresql | sed -n 's/.*Depends: postgresql-\([0-9]*\)$/\1/p')
    }
    install_packages "postgresql-$major" "postgresql-server-dev-$major"
    PG_CONFIG=/usr/lib/postgresql/$major/bin/pg_config
  fi
  has_server "${PG_CONFIG:=pg_config}" || die "$PG_CONFIG does not describe a PostgreSQL with its server and headers"
  PG_CONFIG=$("$PG_CONFIG" --bindir)/pg_config
  export PG_CONFIG
}

# Prints the pg_config of conda-forge's PostgreSQL of one major version, installing it first if need be.
conda_postgres() {
  local prefix=${MILLRACE_CONDA_ROOT:-$repo/build/conda}/pg$1
  if [[ ! -x $prefix/bin/postgres ]]; then
    command -v micromamba >/dev/null || die "micromamba is needed to install PostgreSQL $1"
    micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "postgresql=$1" >&2 || return
  fi
  echo "$prefix/bin/pg_config"
}

# pip_install DIRECTORY ARGUMENT...
pip_install() {
  install_packages python3-pip >&2
  "$python" -m pip install --quiet --root-user-action=ignore --no-compile --only-binary=:all: --target "$@" >&2
}

# Prints a directory that has the tests' packages for that version of Python. psycopg's binary wheel brings a libpq, and
# reads results many times as fast as Debian's build.
python_packages() {
  local packages=$repo/build/python-$1
  if [[ ! -d $packages ]]; then
    rm -rf "$packages.new"
    pip_install "$packages.new" --python-version "$1" 'psycopg[binary]==3.2.*' 'pytest==8.*' || return
    mv "$packages.new" "$packages"
  fi
  echo "$packages"
}
