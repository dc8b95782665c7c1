// The new program's side of a trial.
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "spliced/base/descriptors.h"
#include "spliced/daemon/saved_daemon.h"
#include "spliced/daemon/trial.h"
#include "spliced/upgrade/handover.h"

#define STATE_FD 3

static int resolve(const struct address_spec *spec, struct failure *failure)
{
    struct bindings bindings = {0};
    int result =
        spec && spec->kind == ADDRESS_NAME ? bindings_add(&bindings, spec, NULL, failure) : 0;
    free(bindings.items);
    return result;
}

// A name that fails would stop the old program too, when it came back after the new one.
static int resolve_binds(const struct conf *conf, struct failure *failure)
{
    int result = resolve(conf->metrics, failure);
    for (size_t i = 0; i < conf->listener_count; i++)
        for (size_t line = 0; line < conf->listeners[i].bind_count && result == 0; line++)
            result = resolve(&conf->listeners[i].binds[line].address, failure);
    return result;
}

static void decline(uint64_t id)
{
    printf("leave %" PRIu64 "\n", id);
}

static int judge(const struct conf *conf, struct state *state, struct failure *failure)
{
    AUTO_TEXT struct text text = {0};
    int result = memory_file_read(STATE_FD, &text);
    if (result < 0)
        return failure_set(failure, result, "cannot read the state: %s", error_text(result));
    struct saved_daemon saved;
    unsigned workers;
    if ((result = state_parse(text.data, text.length, state, failure)) < 0 ||
        (result = handover_open(state, &workers, failure)) < 0 ||
        (result = saved_daemon_load(state, &saved, failure)) < 0 ||
        (result = change_check_needs_no_restart(&saved.conf, workers, conf, failure)) < 0 ||
        (result = handover_try(state, conf, decline, failure)) < 0)
        return result;
    puts("accepted");
    fflush(stdout);
    return 0;
}

int trial_run(struct keyring *keyring)
{
    struct failure failure;
    struct state state = {0};
    log_init(LOG_LEVEL_ERROR);
    int result = resolve_binds(keyring->conf, &failure);
    if (result == 0) {
        puts("ready");
        fflush(stdout);
        while (getchar() != EOF)
            continue;
        result = judge(keyring->conf, &state, &failure);
    }
    if (result < 0)
        fprintf(stderr, "%s\n", failure.message);
    state_free(&state);
    keyring_drop(keyring);
    return result < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
