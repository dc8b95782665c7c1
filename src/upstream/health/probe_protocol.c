// Runs the dialogue of a postgres, mysql, redis or ldap check over the probe's socket.
#include "upstream/health/probe_socket.h"

#include <errno.h>
#include <sys/random.h>

#include "spliced/base/loop.h"
#include "upstream/health/protocol/dialogue.h"
#include "upstream/health/protocol/message.h"

static int create_dialogue(struct probe *probe)
{
    struct dialogue *dialogue = probe->dialogue = malloc(sizeof(*dialogue));
    if (!dialogue)
        return -ENOMEM;
    *dialogue = (struct dialogue){
        .conf = probe->conf,
        .scram_cache = &probe->scram_cache,
        .wants_tls = probe_defers_tls(probe),
        .is_private = (probe->handshake && probe->handshake->tls) ||
                      probe_target(probe).any.sa_family == AF_UNIX,
    };
    if (getrandom(dialogue->random, sizeof(dialogue->random), GRND_NONBLOCK) < 0)
        return -errno;
    dialogue_start(dialogue);
    return 0;
}

void protocol_probe_finish(struct probe *probe)
{
    static const enum probe_result results[] = {
        [DIALOGUE_UNDECIDED] = PROBE_FAILED,      [DIALOGUE_PASSED] = PROBE_PASSED,
        [DIALOGUE_OTHER_ROLE] = PROBE_OTHER_ROLE, [DIALOGUE_BUSY] = PROBE_FAILED,
        [DIALOGUE_FAILED] = PROBE_WRONG_ANSWER,
    };
    const struct dialogue *dialogue = probe->dialogue;
    probe_finish(probe, results[dialogue->verdict], "%s", text_string(&dialogue->reason));
}

static enum progress send_output(struct probe *probe)
{
    struct dialogue *dialogue = probe->dialogue;
    if (dialogue_is_out_of_memory(dialogue)) {
        probe_finish_error(probe, -ENOMEM);
        return STEP_FINISHED_PROBE;
    }
    enum progress progress =
        dialogue->output.length ? probe_send(probe, text_bytes(&dialogue->output)) : STEP_DONE;
    if (progress == STEP_DONE)
        text_clear(&dialogue->output);
    return progress;
}

static enum progress read_input(struct probe *probe)
{
    ssize_t length = probe_receive(probe);
    if (length == -EAGAIN) {
        io_watch(probe->loop, &probe->io, EV_READ);
        return STEP_WAITS;
    }
    if (length <= 0) {
        probe_finish_unanswered(probe, length, probe->dialogue->awaited);
        return STEP_FINISHED_PROBE;
    }
    struct bytes unread = probe_reply(probe);
    message_take(&unread, probe->matched);
    probe->matched += dialogue_read(probe->dialogue, unread);
    return STEP_DONE;
}

void protocol_probe_run(struct probe *probe)
{
    int error = probe->dialogue ? 0 : create_dialogue(probe);
    if (error < 0) {
        probe_finish(probe, PROBE_INCONCLUSIVE, "%s", error_text(error));
        return;
    }
    struct dialogue *dialogue = probe->dialogue;
    dialogue->conf = probe->conf; // a reload may have replaced it
    if (dialogue->next == DIALOGUE_START_TLS && probe->handshake && probe->handshake->tls)
        dialogue_resume_in_tls(dialogue);
    while (send_output(probe) == STEP_DONE) {
        if (dialogue->next == DIALOGUE_CLOSE)
            probe_begin_closing(probe);
        else if (dialogue->next == DIALOGUE_AWAIT_CLOSE)
            probe_await_close(probe);
        else if (dialogue->next == DIALOGUE_START_TLS)
            probe_begin_deferred_tls(probe);
        else if (read_input(probe) == STEP_DONE)
            continue;
        return;
    }
}
