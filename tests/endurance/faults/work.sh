#!/usr/bin/env bash
# One turn's changes to files and to git's state. Turns overlap, so any of these may fail.
touch "made-$1"
echo "$1" >>notes
echo "$1" >>data/linked
mv data "data-$1"
git commit -qam "turn $1"
rm "data-$1/large"
git branch -D unpushed
chmod 500 "data-$1"
git stash clear
ln -sf "made-$1" notes
git gc -q --prune=now
true
