# Git's ssh in Drover's sandbox. It asks the proxy to run the real one, which has the user's keys.
# The arguments are the proxy's address and port, and then those that git gives to ssh.
exec 3<>"/dev/tcp/$1/$2" || exit 255
shift 2
{
    printf '\001'
    printf '%s\0' "$#" "${GIT_PROTOCOL-}" "$@"
} >&3
IFS= read -r reply <&3
if [[ $reply != ok ]]; then
    printf '%s\n' "${reply:-The proxy of the sandbox closed the connection.}" >&2
    exit 255
fi
# Bash cannot close half of a socket, so a word that is no packet's length marks the end of the input.
exec 4<&0
{
    cat <&4
    printf stop
} >&3 2>/dev/null &
exec cat <&3
