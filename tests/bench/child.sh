# The least that passes for an app-server. It says on the FIFO $1 that it is running.
# A prompt with GATE waits for a line on the FIFO $2; one with HANG waits to be stopped.
echo >"$1"
model='{"providerId":"sim","modelId":"m1"}'
snapshot='{"session":{"sessionId":"s"},"settings":{"mode":{"current":"build"},"model":{"current":'$model',"available":[{"ref":'$model'}]}}}'
report='{\"summary\":\"Done\",\"files_changed\":[],\"tests\":[],\"issues\":[],\"needs_master_decision\":false}'
reply() { printf '{"id":%s,%s}\n' "$id" "$1"; }
event() { printf '{"method":"session/event","params":{"type":"%s","payload":{%s}}}\n' "$1" "$2"; }

while read -r line; do
    id=${line#*:} id=${id%%,*}
    case $line in
    *'"session/create"'* | *'"session/read"'* | *'"session/resume"'*) reply "\"result\":$snapshot" ;;
    *'"workspace/readState"'*) reply '"error":{"code":-32601}' ;;
    *'"session/stop"'*) reply '"result":{}' && event turn.completed '"resultType":"cancelled"' ;;
    *'"session/send"'*)
        reply '"result":{}' && event turn.started ''
        case $line in *HANG*) continue ;; *GATE*) read -r _ <"$2" ;; esac
        event turn.completed "\"resultType\":\"success\",\"response\":\"$report\""
        ;;
    *) reply '"result":{}' ;;
    esac
done
