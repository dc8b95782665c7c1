// The daemon's side of a trial.
#include "spliced/daemon/trial.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>

#include "spliced/base/child.h"
#include "spliced/base/descriptors.h"
#include "spliced/base/units.h"

// Traffic waits meanwhile.
#define VERDICT_PATIENCE (5 * SECOND)
#define READY_PATIENCE (30 * SECOND)
#define LONGEST_QUOTE (8 * KIB)
#define LONGEST_OUTPUT (64 * MIB)

// Returns false at the end.
static bool listen_to(struct trial *trial)
{
    char bytes[4 * KIB];
    ssize_t length = recv(trial->output.fd, bytes, sizeof(bytes), MSG_DONTWAIT);
    if (length < 0)
        return errno == EAGAIN || errno == EINTR;
    text_add_bytes(&trial->said, bytes, (size_t)length);
    return length > 0 && !trial->said.failed && trial->said.length < LONGEST_OUTPUT;
}

static bool has_said(const struct trial *trial, const char *line)
{
    size_t length = strlen(line);
    return trial->said.length >= length &&
           strcmp(trial->said.data + trial->said.length - length, line) == 0;
}

static void explain_exit(const struct trial *trial, int status, struct text *reason)
{
    AUTO_TEXT struct text errors = {0};
    memory_file_read(trial->errors_fd, &errors);
    size_t length = MIN(strlen(text_string(&errors)), LONGEST_QUOTE);
    while (length > 0 && errors.data[length - 1] == '\n')
        length--;
    if (WIFSIGNALED(status))
        text_printf(reason, "%s was killed by signal %d (%s)", trial->program, WTERMSIG(status),
                    strsignal(WTERMSIG(status)));
    else if (WEXITSTATUS(status) == EXIT_BAD_CONF)
        text_printf(reason, "%s rejects the conf", trial->program);
    else
        text_printf(reason, "%s exited with status %d", trial->program, WEXITSTATUS(status));
    if (length)
        text_printf(reason, ": %.*s", (int)length, errors.data);
}

static void on_output(struct ev_loop *loop, ev_io *output, int events)
{
    struct trial *trial = CONTAINER_OF(output, struct trial, output);
    bool is_open = listen_to(trial);
    if (trial->said.failed || events & EV_ERROR) {
        trial->on_news(trial, "out of memory");
        return;
    }
    if (is_open && !has_said(trial, "ready\n"))
        return;
    ev_io_stop(loop, output);
    if (is_open) {
        text_clear(&trial->said);
        trial->on_news(trial, NULL);
    }
}

static void on_exit_of(struct ev_loop *loop, ev_child *exit, UNUSED int events)
{
    struct trial *trial = CONTAINER_OF(exit, struct trial, exit);
    AUTO_TEXT struct text reason = {0};
    ev_child_stop(loop, exit);
    trial->pid = 0;
    explain_exit(trial, exit->rstatus, &reason);
    trial->on_news(trial, text_string(&reason));
}

void trial_init(struct trial *trial, struct ev_loop *loop,
                void (*on_news)(struct trial *, const char *))
{
    *trial = (struct trial){.loop = loop, .state_fd = -1, .errors_fd = -1, .on_news = on_news};
    ev_io_init(&trial->output, on_output, -1, EV_READ);
    ev_init(&trial->exit, on_exit_of);
}

// Returns a positive errno, as posix_spawn does.
static int spawn(struct trial *trial, char **argv, int talk_fd, int extra_fd)
{
    size_t count = 0;
    while (argv[count])
        count++;
    AUTO_FREE char **arguments = (char **)calloc(count + 2, sizeof(char *));
    if (!arguments)
        return ENOMEM;
    // First, since a `--` may follow.
    arguments[0] = argv[0];
    arguments[1] = "--upgrade-trial";
    memcpy((void *)(arguments + 2), (void *)(argv + 1), (count - 1) * sizeof(char *));
    int fds[] = {talk_fd, talk_fd, trial->errors_fd, trial->state_fd, extra_fd};
    return child_spawn(&trial->pid, trial->program, arguments, environ, fds, ARRAY_LENGTH(fds));
}

int trial_start(struct trial *trial, const char *program, char **argv, struct bytes state,
                int extra_fd, struct failure *failure)
{
    int fds[2];
    trial->program = program;
    trial->state_fd = memory_file_new("spliced-state", state);
    trial->errors_fd = memory_file_new("spliced-trial", (struct bytes){0});
    int result = MIN(MIN(trial->state_fd, trial->errors_fd), 0);
    if (result == 0 && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds) < 0)
        result = -errno;
    if (result < 0)
        return failure_set(failure, result, "cannot set up a trial: %s", error_text(result));
    ev_io_set(&trial->output, fds[0], EV_READ);
    result = -spawn(trial, argv, fds[1], extra_fd);
    close(fds[1]);
    if (result < 0) {
        trial->pid = 0;
        return failure_set(failure, result, "cannot run %s: %s", program, error_text(result));
    }
    ev_io_start(trial->loop, &trial->output);
    ev_child_set(&trial->exit, trial->pid, 0);
    ev_child_start(trial->loop, &trial->exit);
    return 0;
}

static void read_declined(struct trial *trial, struct text *declined)
{
    char *rest = trial->said.data;
    for (char *line; (line = strsep(&rest, "\n"));) {
        uint64_t id;
        if (strncmp(line, "leave ", strlen("leave ")) == 0 &&
            number_parse(line + strlen("leave "), UINT64_MAX, &id) == 0)
            text_add_bytes(declined, &id, sizeof(id));
    }
}

// `deed` is what saying the line stands for.
static bool wait_for(struct trial *trial, const char *line, const char *deed, nanoseconds patience,
                     struct text *reason)
{
    nanoseconds deadline = clock_now() + patience;
    bool is_open = true;
    for (nanoseconds left; (left = deadline - clock_now()) > 0 && !trial->said.failed;) {
        // Its exit follows the end of its output closely.
        poll(&(struct pollfd){.fd = is_open ? trial->output.fd : -1, .events = POLLIN}, 1,
             is_open ? (int)(left / MILLISECOND) + 1 : 1);
        is_open = is_open && listen_to(trial);
        if (has_said(trial, line))
            return true;
        int status;
        if (!is_open && waitpid(trial->pid, &status, WNOHANG) > 0) {
            trial->pid = 0;
            explain_exit(trial, status, reason);
            return false;
        }
    }
    if (trial->said.failed)
        text_add(reason, "out of memory");
    else
        text_printf(reason, "%s did not %s within %s", trial->program, deed,
                    duration_text(patience).text);
    return false;
}

bool trial_wait_until_ready(struct trial *trial, struct text *reason)
{
    return wait_for(trial, "ready\n", "get ready", READY_PATIENCE, reason);
}

bool trial_judge(struct trial *trial, struct text *declined, struct text *reason)
{
    shutdown(trial->output.fd, SHUT_WR);
    if (!wait_for(trial, "accepted\n", "accept the state", VERDICT_PATIENCE, reason))
        return false;
    read_declined(trial, declined);
    if (declined->failed)
        text_add(reason, "out of memory");
    return !declined->failed;
}

void trial_end(struct trial *trial)
{
    // If its exit is pending, it has been reaped and the number is free.
    if (trial->pid && !ev_is_pending(&trial->exit))
        kill(-trial->pid, SIGKILL);
    ev_child_stop(trial->loop, &trial->exit);
    ev_io_stop(trial->loop, &trial->output);
    close_fd(&trial->output.fd);
    close_fd(&trial->state_fd);
    close_fd(&trial->errors_fd);
    text_free(&trial->said);
    trial->pid = 0;
}
