#!/bin/sh
# Git runs this in the box, as `git-filter.sh JOB FILE`, in place of a filter.
#
#   hidden  Stores a hidden file. The box has only a stand-in, so git keeps the blob that it has.
#   clean   Stores a file whose own filter is on the host. That works only if it is unchanged.
#   smudge  Checks such a file out, which never works.
#   lfs     Runs Git LFS in a read-only repository. It takes no file.
job=$1 file=$2

# LFS stores each file that it is asked about, even by `git status`. So it gets a scratch store, and
# borrows the repository's objects as it does those of an alternate.
if [ "$job" = lfs ]; then
  common=$(git rev-parse --path-format=absolute --git-common-dir) || exit
  [ -w "$common" ] && exec git-lfs filter-process
  GIT_ALTERNATE_OBJECT_DIRECTORIES=$common/objects \
    exec git -c "lfs.storage=${TMPDIR:-/tmp}/git-lfs" lfs filter-process
fi

stop() {
  printf 'boxgate: %s %s\n' "$file" "$1" >&2
  exit 1
}

index_entry() {
  git --literal-pathspecs ls-files --debug -- "$file"
}

# Git asks even about a file that nobody has touched, if that is as recent as the index.
is_untouched() {
  recorded=$(index_entry | sed -n 's/^  ctime: //p')
  changed=$(stat -c %.9Z "./$file" 2>/dev/null || stat -f %.9Fc "./$file")
  [ "$changed" = "$(printf '%s.%09d' "${recorded%:*}" "${recorded#*:}")" ]
}

# As in a copy of the whole repository.
is_notice() {
  [ -s "./$file" ] && yes '# hidden by boxgate' 2>/dev/null | head -c "$(($(wc -c <"./$file")))" | cmp -s - "./$file"
}

attribute() {
  value=$(git check-attr "$1" -- "$file")
  printf '%s\n' "${value##*: }"
}

# A stand-in that can be edited is known by its hash. Any other file that opens for writing is the
# box's own version. That may derive from the stand-in, so git stores it only if it is a blob that
# git already has, as after a checkout. The view reports a refused open, so `-w` asks first.
if [ "$job" = hidden ] && [ -f "./$file" ] && [ -w "./$file" ] && given=$(git hash-object --no-filters --stdin) &&
  [ "$given" != "$(attribute boxgate-stand-in)" ] && (: >>"./$file") 2>/dev/null && ! is_notice; then
  if [ -s "./$file" ] || [ "$given" = "$(git rev-parse --quiet --verify ":0:$file")" ]; then
    git cat-file blob "$given" 2>/dev/null && exit
  fi
  stop 'is hidden, so git cannot store what the box wrote there; leave it out and commit it on the host, or remove it and run "git restore" on it'
fi

if [ "$job" = hidden ]; then
  # After `git reset`, the file holds another blob than the index does, and the view knows which.
  known=$(attribute boxgate-blob)
  [ "$known" != unspecified ] && git cat-file blob "$known" 2>/dev/null && exit
  case $(index_entry) in
  # After `git rm --cached`, only the last commit knows it.
  '') git cat-file blob "HEAD:$file" 2>/dev/null && exit ;;
  # After `git add --intent-to-add`, the index has an empty blob that stands for nothing.
  *'flags: '[26]???????) ;;
  *) git cat-file blob ":0:$file" 2>/dev/null && exit ;;
  esac
  stop 'is hidden in the box, and git has no version of it to keep; add it on the host, or ignore it'
fi

if [ "$job" = clean ] && indexed=$(git rev-parse --quiet --verify ":0:$file"); then
  given=$(git hash-object --no-filters --stdin)
  if [ "$given" = "$indexed" ] ||
    { is_untouched && [ "$given" = "$(git hash-object --no-filters -- "$file")" ]; }; then
    exec git cat-file blob "$indexed"
  fi
fi
stop "needs git's filter '$(attribute filter)', which the box does not have; run this git command on the host"
