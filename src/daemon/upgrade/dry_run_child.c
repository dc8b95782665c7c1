// The child's side of a dry run.
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/resource.h>

#include "daemon/change.h"
#include "daemon/upgrade/dry_run.h"
#include "daemon/upgrade/saved_daemon.h"
#include "spliced/base/descriptors.h"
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

// A name that does not resolve would also stop the old program after a rollback.
static int resolve_binds(const struct conf *conf, struct failure *failure)
{
    int result = resolve(conf->metrics, failure);
    if (result == 0 && conf_status_page(conf))
        result = resolve(conf_status_page(conf)->address, failure);
    for (size_t i = 0; i < conf->listener_count; i++)
        for (size_t line = 0; line < conf->listeners[i].bind_count && result == 0; line++)
            result = resolve(&conf->listeners[i].binds[line].address, failure);
    return result;
}

static void decline(uint64_t id)
{
    printf("leave %" PRIu64 "\n", id);
}

// Returns an exit status. Unless `is_whole`, the state holds only the daemon's own records.
static int check_state(const struct conf *conf, bool is_whole, struct failure *failure)
{
    AUTO_TEXT struct text text = {0};
    struct state state = {0};
    struct saved_daemon saved;
    unsigned workers;
    int status = EXIT_FAILURE;
    int result = memory_file_read(STATE_FD, &text);
    if (result < 0) {
        failure_set(failure, result, "cannot read the state: %s", error_text(result));
    } else if (state_parse(text.data, text.length, &state, failure) == 0 &&
               handover_open(&state, &workers, failure) == 0 &&
               saved_daemon_load(&state, &saved, failure) == 0) {
        if (change_check_needs_no_restart(&saved.conf, workers, conf, failure) < 0)
            status = EXIT_BAD_CONF;
        else if (!is_whole || handover_dry_run(&state, conf, decline, failure) == 0)
            status = EXIT_SUCCESS;
    }
    if (status == EXIT_SUCCESS) {
        puts(is_whole ? "accepted" : "ready");
        fflush(stdout);
    }
    // Freeing a large conf takes CPU time. The daemon needs it more, because its traffic is paused.
    if (is_whole && status == EXIT_SUCCESS)
        setpriority(PRIO_PROCESS, 0, PRIO_MAX);
    state_free(&state);
    return status;
}

int dry_run_main(struct loaded_conf *loaded_conf)
{
    const struct conf *conf = loaded_conf->conf;
    struct failure failure;
    log_init(LOG_LEVEL_ERROR);
    int status =
        resolve_binds(conf, &failure) < 0 ? EXIT_BAD_CONF : check_state(conf, false, &failure);
    while (status == EXIT_SUCCESS && getchar() != EOF)
        continue;
    if (status == EXIT_SUCCESS)
        status = check_state(conf, true, &failure);
    if (status != EXIT_SUCCESS)
        fprintf(stderr, "%s\n", failure.message);
    loaded_conf_drop(loaded_conf);
    return status;
}
