#!/bin/sh
# Git runs this in the box, as `git-filter.sh JOB FILE`, in place of a filter.
#
#   hidden  Stores a hidden file. The box has only a stand-in, so git keeps the blob that it has.
#   clean   Stores a file whose own filter is on the host. That works only if it is unchanged.
#   smudge  Checks such a file out, which never works.
job=$1 file=$2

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

# Only the box's own version of a hidden file opens for writing. It may be a copy of the stand-in,
# so git stores it only if it is a blob that git already has, as after a checkout.
# The view records a refused open as a stop, so `-w` asks first.
if [ "$job" = hidden ] && [ -f "./$file" ] && [ -w "./$file" ] && (: >>"./$file") 2>/dev/null && ! is_notice; then
  given=$(git hash-object --no-filters --stdin)
  if [ -s "./$file" ] || [ "$given" = "$(git rev-parse --quiet --verify ":0:$file")" ]; then
    git cat-file blob "$given" 2>/dev/null && exit
  fi
  stop 'is hidden, so git cannot store what the box wrote there; remove it and run "git restore" on it, or edit it on the host'
fi

if [ "$job" = hidden ]; then
  # After `git reset`, the file holds another blob than the index does, and the view knows which.
  known=$(git check-attr boxgate-blob -- "$file")
  [ "${known##*: }" != unspecified ] && git cat-file blob "${known##*: }" 2>/dev/null && exit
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
filter=$(git check-attr filter -- "$file")
stop "needs git's filter '${filter##*: }', which the box does not have; run this git command on the host"
