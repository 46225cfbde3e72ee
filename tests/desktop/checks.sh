#!/usr/bin/env bash
# Runs the named checks as the desktop's user. scripts/test-desktop gives them in order.
# shellcheck disable=SC2317 # Each check is called by its name.
set -euo pipefail
here=$(realpath "$(dirname "$0")")
settings=~/.config/boxgate/config.toml
secret=sk_test_madeUp4eC39HqLyjWDarjtT1zdp7dc
boxgate=(boxgate)

# Runs the command, and fails unless its output has the text.
says() {
  local output
  output=$("${@:2}" 2>&1) || true
  [[ $output == *"$1"* ]] || { printf '%s\ndid not say "%s", but:\n%s\n' "${*:2}" "$1" "$output" && return 1; }
}

eventually() {
  for _ in {1..30}; do if "$@"; then return; else sleep 1; fi; done
  echo "never came true: $*" && return 1
}

turn() { "${boxgate[@]}" prompt shell --policy auto "$1"; }
has_no_scope() { [[ -z $(systemctl --user list-units --all --no-legend 'boxgate-*') ]]; }
is_loaded() { sudo grep -q "^$1 " /sys/kernel/security/apparmor/profiles; }

# The box has the project through the filtered view, reads no secret, and its edit lands.
a_turn_works() {
  local output
  rm -f edit
  output=$(turn 'cat README.md .env; stat -f -c %T .; echo boxed >edit')
  [[ $output == *'A project'*'PORT=3000'*fuse* && $output != *$secret* && $(cat edit) == boxed ]] ||
    { echo "$output" && return 1; }
}

the_doctor_passes() {
  "${boxgate[@]}" doctor >/tmp/doctor || { cat /tmp/doctor && return 1; }
  says 'with the filtered view' cat /tmp/doctor
}

# `tail` keeps a whole line in memory. The arguments are more settings.
memory_is_bounded() {
  local fill='head -c 300M /dev/zero | tail | wc -c'
  says 'Memory: at most' turn /box
  says 314572800 sh -c "$fill"
  says 314572800 turn "$fill"
  printf '%s\n' "$@" 'limits = { memory_mib = 200, processes = 40 }' >"$settings"
  says 'reached its limit of 200 MiB' turn 'head -c 300M /dev/zero | tail'
  says 52428800 turn "${fill/300/50}"
  says 'the box reached its limit of 40 processes' turn 'seq 60 | sed "s/.*/sleep 9 \&/" | sh'
  printf '%s\n' "$@" >"$settings"
}

the_machine_is_a_stock_desktop() {
  [[ $EUID -ne 0 ]]
  says cgroup2fs stat -f -c %T /sys/fs/cgroup
  says running systemctl --user is-system-running --wait
  says Yes aa-enabled
  says 'not found' sh -c bwrap
}

the_package_installs() {
  sudo DEBIAN_FRONTEND=noninteractive apt-get install --quiet=2 --no-install-recommends "$here"/boxgate_*.deb >/dev/null
  says boxgate.1.gz man --where boxgate
  says doctor cat /usr/share/bash-completion/completions/boxgate
  says 'statically linked' ldd /usr/bin/boxgate
  is_loaded boxgate
  git init --quiet
  echo 'A project' >README.md
  printf 'PORT=3000\nSTRIPE_KEY=%s\n' $secret >.env
}

the_defaults_work() {
  the_doctor_passes
  a_turn_works
  "${boxgate[@]}" undo --yes >/dev/null
  [[ ! -e edit ]]
}

a_login_session_gets_limits() {
  memory_is_bounded
  eventually has_no_scope
}

# GNOME and KDE start each application in a scope of its own, and an editor may pass few variables.
an_application_gets_limits() {
  local boxgate=(systemd-run --user --scope --quiet env -i "HOME=$HOME" boxgate)
  memory_is_bounded
}

# An agent that takes the memory itself ends the box, and its scope is empty by the time boxgate asks why.
a_dead_box_is_explained() {
  printf '%s\n' 'limits.memory_mib = 200' 'agents.greedy.command = ["tail", "/dev/zero"]' >"$settings"
  says 'reached its limit of 200 MiB' boxgate prompt greedy hello
  rm "$settings"
}

# The box may mount its own cgroup in namespaces of its own, where it must not find the limit.
a_box_cannot_lift_its_limit() {
  echo 'limits.memory_mib = 200' >"$settings"
  local mounted='mkdir /tmp/c; unshare -UrmC sh -c "mount -t cgroup2 none /tmp/c && ls /tmp/c'
  says cgroup.procs turn "$mounted\""
  says 'reached its limit' turn "$mounted; echo max >/tmp/c/memory.max\"; head -c 300M /dev/zero | tail"
  rm "$settings"
}

a_killed_boxgate_leaves_no_scope() {
  boxgate run -- sh -c 'touch started; sleep 600' &
  eventually test -e started
  says boxgate- systemctl --user list-units --no-legend 'boxgate-*'
  disown
  kill -KILL $!
  eventually has_no_scope
}

rootless_podman_works() {
  local chosen=('backend = "podman"' 'container.image = "localhost/debian"')
  systemctl --user enable --quiet --now podman.socket
  podman import --quiet /opt/image.tar localhost/debian >/dev/null
  printf '%s\n' "${chosen[@]}" >"$settings"
  the_doctor_passes
  says 'tried on podman' cat /tmp/doctor
  a_turn_works
  memory_is_bounded "${chosen[@]}"
  rm "$settings"
}

# A copy in the home has no profile until its user does what its error says.
ubuntu_24_04_refuses_a_copy_until_it_has_a_profile() {
  local boxgate=(aa-exec --profile restricted-session -- env "$HOME/my bin/boxgate") refusal remedy
  sudo install -m 644 "$here/restricted-session.apparmor" /etc/apparmor.d/restricted-session
  sudo apparmor_parser --replace /etc/apparmor.d/restricted-session
  install -D /usr/bin/boxgate "$HOME/my bin/boxgate"
  refusal=$("${boxgate[@]}" run --backend bubblewrap -- true 2>&1) && return 1
  says '(AppArmor)' echo "$refusal"
  # shellcheck disable=SC2016 # The backticks are the message's.
  remedy=$(grep -o '`[^`]*`' <<<"$refusal" | tr -d '`')
  PATH="$HOME/my bin:$PATH" bash -ec "$remedy" >/dev/null
  a_turn_works
}

ubuntu_24_04_works() {
  local boxgate=(aa-exec --profile restricted-session -- env boxgate)
  says 'bwrap: ' aa-exec --profile restricted-session -- env bwrap --unshare-all --ro-bind / / true
  the_defaults_work
  boxgate[-1]="$HOME/my bin/boxgate"
  a_turn_works
}

# Debian has the same profile, and leaves it switched off.
the_machine_becomes_like_ubuntu_25_04() {
  sudo cp /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d
}

ubuntu_25_04_works() {
  local boxgate=(aa-exec --profile restricted-session -- env boxgate)
  is_loaded boxgate
  says unpriv_bwrap turn 'cat /proc/self/attr/current'
  the_defaults_work
  memory_is_bounded
}

the_package_leaves_no_profile() {
  sudo DEBIAN_FRONTEND=noninteractive apt-get remove --quiet=2 boxgate >/dev/null
  [[ ! -L /etc/apparmor.d/boxgate ]]
  is_loaded bwrap
  if is_loaded boxgate; then return 1; fi
}

mkdir -p ~/project "$(dirname "$settings")"
cd ~/project
for check in "$@"; do
  SECONDS=0
  trap 'echo "FAILED  $check, at line $LINENO"' ERR
  set -E
  "$check"
  echo "ok      $check ($SECONDS s)"
done
