// The entry point of `spliced`. It checks or prints a conf, or it runs the daemon (run.c).
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "daemon/run.h"
#include "daemon/system/signals.h"
#include "daemon/upgrade/dry_run.h"
#include "spliced/base/loop.h"

// With a standard stream closed, a client's socket could take its number and receive the log.
static void fill_standard_streams(void)
{
    int fd;
    do
        fd = open("/dev/null", O_RDWR); // NOLINT(android-cloexec-open): it becomes a stream
    while (fd >= 0 && fd <= STDERR_FILENO);
    close_fd(&fd);
}

static int print_conf(const struct conf *conf, bool show_secrets)
{
    AUTO_TEXT struct text out = {0};
    conf_print(conf, show_secrets, &out);
    if (!out.failed && fputs(text_string(&out), stdout) >= 0 && fflush(stdout) == 0)
        return EXIT_SUCCESS;
    fprintf(stderr, "spliced: cannot print the conf: %s\n",
            error_text(out.failed ? ENOMEM : errno));
    return EXIT_FAILURE;
}

static int run_after_exec(struct after_exec *after_exec)
{
    int status = daemon_run(after_exec->options, NULL, after_exec);
    after_exec_free(after_exec);
    return status;
}

static int run_action(const struct options *options)
{
    if (options->action == ACTION_RUN)
        signals_block_for_start();
    struct after_exec after_exec;
    if (options->action == ACTION_RUN && after_exec_detect(&after_exec, options))
        return run_after_exec(&after_exec);
    struct text report = {0};
    struct loaded_conf *loaded_conf = options_load(options, NULL, &report);
    fputs(text_string(&report), stderr);
    text_free(&report);
    if (!loaded_conf && options->is_default_conf && access(options->conf_path, F_OK) < 0)
        fputs("Name a conf with -c FILE, or use --listen ADDR --to ADDR.\n", stderr);
    if (!loaded_conf)
        return options->conf_path ? EXIT_BAD_CONF : EXIT_USAGE;
    if (options->action == ACTION_RUN)
        return daemon_run(options, loaded_conf, NULL);
    if (options->action == ACTION_DRY_RUN)
        return dry_run_main(loaded_conf);

    int status = EXIT_SUCCESS;
    if (options->action == ACTION_PRINT)
        status = print_conf(loaded_conf->conf, options->show_secrets);
    else
        printf("%s: ok\n", options->conf_path ? options->conf_path : "command line");
    loaded_conf_drop(loaded_conf);
    return status;
}

int main(int argc, char **argv)
{
    fill_standard_streams();
    loops_wait_for_memory();
    struct options options;
    int status = options_parse(argc, argv, &options);
    if (status == OPTIONS_CONTINUE)
        status = run_action(&options);
    options_free(&options);
    return status;
}
