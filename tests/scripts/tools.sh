# shellcheck shell=bash
# Finds or installs the programs that the tests need. Nothing here needs root or changes the system:
# all of it goes into one folder, which can be deleted at any time.

scripts=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# Not under HOME, where the unprivileged user that root runs PostgreSQL as could not read it.
tools=${ROWFERRY_TOOLS:-/var/tmp/rowferry-tools-$(id -u)}
mkdir -p "$tools"
if [[ ! -O $tools ]]; then
  echo "$tools belongs to another user; set ROWFERRY_TOOLS to a folder of your own" >&2
  exit 1
fi

# once NAME DESCRIPTION COMMAND...: runs an installation, unless the same one has succeeded before.
once() {
  local stamp=$tools/$1.installed description=$2
  shift 2
  [[ -f $stamp && $(<"$stamp") == "$*" ]] && return
  echo "installing $description into $tools" >&2
  "$@" >&2
  echo "$*" >"$stamp"
}

pip_install() {
  [[ -x $tools/python/bin/pip ]] || python3 -m venv "$tools/python"
  "$tools/python/bin/pip" install --quiet --disable-pip-version-check "$@"
}

# conda_install FOLDER PACKAGE...
conda_install() {
  local prefix=$tools/$1
  shift
  rm -rf "$prefix"
  if command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --always-copy --prefix "$prefix" --override-channels --channel conda-forge "$@"
  else
    pip_install py-rattler==0.30.2
    "$tools/python/bin/python" "$scripts/conda_install.py" "$prefix" "$@"
  fi
}

# deb_unpack FOLDER PACKAGE...: unpacks packages, and those of their dependencies that the system lacks.
deb_unpack() {
  local root=$tools/$1 state=$tools/apt
  shift
  if ! command -v apt-get >/dev/null; then
    echo "install these with your package manager, and run this again: $*" >&2
    return 1
  fi
  rm -rf "$root" "$state/archives"
  mkdir -p "$root" "$state/lists/partial" "$state/archives/partial"
  local apt=(apt-get -qq -o Dir::State::Lists="$state/lists" -o Dir::Cache="$state" -o Debug::NoLocking=1 -o APT::Sandbox::User="$(id -un)")
  "${apt[@]}" update
  "${apt[@]}" install --download-only --reinstall --no-install-recommends --yes "$@"
  for package in "$state"/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
}

# ROWFERRY_MYSQL_VERSION and ROWFERRY_POSTGRES_VERSION choose other servers of conda-forge.
need_servers() {
  local version=${ROWFERRY_MYSQL_VERSION:-8.4} name=mysql${ROWFERRY_MYSQL_VERSION:-}
  once "$name" "MySQL $version from conda-forge" conda_install "$name" mysql-{server,client}="$version"
  mysql_bin=$tools/$name/bin

  postgres_bin=$(compgen -G '/usr/lib/postgresql/*/bin/initdb' | sort -V | tail -n 1 | xargs -r dirname || true)
  if [[ -z $postgres_bin || -v ROWFERRY_POSTGRES_VERSION ]]; then
    version=${ROWFERRY_POSTGRES_VERSION:-18} name=postgres${ROWFERRY_POSTGRES_VERSION:-}
    once "$name" "PostgreSQL $version from conda-forge" conda_install "$name" postgresql="$version"
    postgres_bin=$tools/$name/bin
  fi

  # conda-forge has no MariaDB server.
  mariadb_home=$(PATH=$PATH:/usr/sbin command -v mariadb-install-db | xargs -r dirname | xargs -r dirname || true)
  if [[ -z $mariadb_home ]]; then
    once mariadb "MariaDB from the system's package archive" deb_unpack mariadb mariadb-{server,client}{,-core}
    mariadb_home=$tools/mariadb/usr
  fi
  export mysql_bin postgres_bin mariadb_home
}

# Puts what builds guests in each language on ROWFERRY_GUEST_PATH, where PATH lacks it.
need_guest_tools() {
  once guest-tools "componentize-py, and Zig as a C compiler" pip_install componentize-py==0.26.0 ziglang==0.17.1
  export ROWFERRY_GUEST_PATH=$tools/python/bin
  if ! command -v go >/dev/null; then
    once go "Go from conda-forge" conda_install go go-nocgo
    PATH=$PATH:$tools/go/bin
  fi
  if ! command -v npm >/dev/null; then
    once node "Node.js from conda-forge" conda_install node nodejs=26
    PATH=$PATH:$tools/node/bin
  fi
  [[ -d $(rustc --print target-libdir --target wasm32-unknown-unknown) ]] && return
  echo "installing Rust's wasm32-unknown-unknown target" >&2
  rustup target add wasm32-unknown-unknown >&2
}

# A Python with Playwright and Prometheus's parser at ROWFERRY_TEST_PYTHON, and Chromium at ROWFERRY_TEST_CHROMIUM.
need_page_tools() {
  once page "Playwright and the Prometheus client" pip_install playwright==1.66.1 prometheus-client==0.27.0
  export ROWFERRY_TEST_PYTHON=$tools/python/bin/python ROWFERRY_TEST_CHROMIUM
  ROWFERRY_TEST_CHROMIUM=$(command -v chromium) && return
  once chromium "Chromium from the system's package archive" deb_unpack chromium chromium fonts-dejavu-core
  local root=$tools/chromium
  ROWFERRY_TEST_CHROMIUM=$root/run
  echo "<fontconfig><dir>$root/usr/share/fonts</dir><cachedir>$root/cache</cachedir>
    <alias><family>monospace</family><prefer><family>DejaVu Sans Mono</family></prefer></alias></fontconfig>" >"$root/fonts.conf"
  local libraries=("$root"/{,usr/}lib/*-linux-gnu{,/pulseaudio})
  printf '#!/usr/bin/env bash\nFONTCONFIG_FILE=%q LD_LIBRARY_PATH=%q exec %q "$@"\n' \
    "$root/fonts.conf" "$(IFS=:; echo "${libraries[*]}")" "$root/usr/lib/chromium/chromium" >"$root/run"
  chmod +x "$root/run"
}

need_lake_tools() {
  once hudi "hudi-rs and Arrow" pip_install hudi==0.5.0 pyarrow==27.0.0
  once seaweedfs "SeaweedFS from conda-forge" conda_install seaweedfs seaweedfs=4.18
  export ROWFERRY_TEST_PYTHON=$tools/python/bin/python ROWFERRY_TEST_WEED=$tools/seaweedfs/bin/weed
}

need_spark() {
  once spark PySpark pip_install pyspark==4.3.0
}

need_schema_tools() {
  once schema "a JSON Schema validator" pip_install 'jsonschema==4.*' 'pyyaml==6.*'
}

need_bench_tools() {
  once bench "DuckDB, its database extensions and the TPC-H generator" pip_install \
    duckdb==2.0.0 duckdb-extension-{mysql,postgres,sqlite}-scanner==2.0.0 tpchgen-cli==4.0.0 'psycopg[binary]==3.*' 'pymysql[rsa]==1.*' \
    hudi==0.5.0 pyarrow==27.0.0
}

# java_peer FOLDER: builds tests/bench/FOLDER, and puts its classes and libraries in a folder of that name.
java_peer() {
  rm -rf "${tools:?}/$1"
  mvn --quiet --batch-mode --file "$scripts/../bench/$1/pom.xml" dependency:copy-dependencies -DoutputDirectory="$tools/$1"
  javac --release 25 -proc:none -cp "$tools/$1/*" -d "$tools/$1" "$scripts/../bench/$1/Peer.java"
}

# The benchmark finds these in ROWFERRY_TOOLS, and the servers' clients in MYSQL_BIN and POSTGRES_BIN.
need_peers() {
  need_servers
  export ROWFERRY_TOOLS=$tools MYSQL_BIN=$mysql_bin POSTGRES_BIN=$postgres_bin
  once mydumper "mydumper from the system's package archive" deb_unpack mydumper mydumper
  for peer in flink debezium; do
    # The digest makes it a new installation when the sources change.
    once "$peer" "$peer from Maven Central" java_peer "$peer" "$(cat "$scripts/../bench/$peer"/* | cksum)"
  done
}
