#!/bin/sh
# apt-get for a read-only system. Agents' installers and verifiers ask for packages without looking
# first, so this succeeds where the host has them, and otherwise names what it lacks.
action= missing=
for word in "$@"; do
    case $action,$word in
    *,-* | *,*::*) ;;
    ,*) action=$word ;;
    install,*)
        name=${word%%=*}
        grep -qxF -e "$name" /usr/local/share/host-packages || command -v "$name" >/dev/null ||
            missing="$missing $name"
        ;;
    esac
done
if [ -n "$missing" ]; then
    echo "bubblewrap cannot install$missing: install that on the host, or use Docker" >&2
    exit 100
fi
