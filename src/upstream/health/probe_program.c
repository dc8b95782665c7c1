// The exec check. The program runs in its own process group, and a timeout kills the whole group.
#include "upstream/health/probe.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#include "spliced/base/child.h"
#include "spliced/base/units.h"

#define QUOTED_BYTES 100

// Returns whether the pipe may hold more.
static bool read_output(struct probe *probe)
{
    char bytes[16 * KIB];
    ssize_t length = read(probe->io.fd, bytes, sizeof(bytes));
    if (length > 0)
        text_add_bytes(&probe->reply, bytes,
                       MIN((size_t)length, QUOTED_BYTES - probe->reply.length));
    return length != 0;
}

static void on_output(struct ev_loop *loop, ev_io *io, UNUSED int events)
{
    if (!read_output(CONTAINER_OF(io, struct probe, io)))
        ev_io_stop(loop, io);
}

static void on_child_exit(struct ev_loop *loop, ev_child *child, UNUSED int events)
{
    struct probe *probe = CONTAINER_OF(child, struct probe, child);
    int status = child->rstatus;
    ev_child_stop(loop, child);
    read_output(probe);
    const char *output = text_string(&probe->reply);
    AUTO_TEXT struct text line = {0};
    text_add_escaped(&line, output, strcspn(output, "\r\n"));
    if (WIFSIGNALED(status))
        probe_finish(probe, PROBE_FAILED, "killed by signal %d", WTERMSIG(status));
    else
        probe_finish(probe, WEXITSTATUS(status) == 0 ? PROBE_PASSED : PROBE_WRONG_ANSWER,
                     "exit status %d%s%s", WEXITSTATUS(status), line.length ? ": " : "",
                     text_string(&line));
}

// The program must not notify systemd on our behalf.
static bool is_passed_on(const char *variable)
{
    static const char *const withheld[] = {"SPLICED_SERVER_", "NOTIFY_SOCKET=", "WATCHDOG_",
                                           CHILD_LIMIT_VARIABLE};
    for (size_t i = 0; i < ARRAY_LENGTH(withheld); i++)
        if (strncmp(variable, withheld[i], strlen(withheld[i])) == 0)
            return false;
    return true;
}

static int run_program(const struct probe *probe, pid_t *pid, int output_fd)
{
    const struct check_conf *conf = probe->conf;
    size_t inherited = 0;
    while (environ[inherited])
        inherited++;
    AUTO_FREE const char **arguments =
        (const char **)calloc(conf->argument_count + 2, sizeof(char *));
    AUTO_FREE const char **environment = (const char **)calloc(inherited + 3, sizeof(char *));
    if (!arguments || !environment)
        return -ENOMEM;
    arguments[0] = conf->program;
    for (size_t i = 0; i < conf->argument_count; i++)
        arguments[i + 1] = conf->arguments[i];

    struct address target = probe_target(probe);
    struct endpoint endpoint = endpoint_of(&target);
    char address[sizeof(struct address_text) + 32];
    char port[32];
    snprintf(address, sizeof(address), "SPLICED_SERVER_ADDRESS=%s",
             endpoint.family == AF_UNIX ? probe->server->address_text + strlen("unix:")
                                        : endpoint_ip_text(&endpoint).text);
    snprintf(port, sizeof(port), "SPLICED_SERVER_PORT=%u", endpoint.port);
    size_t count = 0;
    environment[count++] = address;
    environment[count++] = port;
    for (size_t i = 0; i < inherited; i++)
        if (is_passed_on(environ[i]))
            environment[count++] = environ[i];
    int fds[] = {-1, output_fd, output_fd};
    return child_spawn_limited(pid, conf->program, (char *const *)arguments,
                               (char *const *)environment, fds, ARRAY_LENGTH(fds));
}

static void start(struct probe *probe)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0) {
        probe_finish_error(probe, -errno);
        return;
    }
    AUTO_CLOSE int output_fd = ends[1];
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    ev_io_init(&probe->io, on_output, ends[0], EV_READ);
    pid_t pid = 0;
    int error = run_program(probe, &pid, output_fd);
    if (error != 0) {
        probe_finish(probe, PROBE_INCONCLUSIVE, "cannot run %s: %s", probe->conf->program,
                     error_text(error));
        return;
    }
    ev_io_start(probe->loop, &probe->io);
    ev_child_init(&probe->child, on_child_exit, pid, 0);
    ev_child_start(probe->loop, &probe->child);
}

static void time_out(struct probe *probe)
{
    probe_finish(probe, PROBE_FAILED, "still running after %s",
                 duration_text(probe->conf->timeout).text);
}

const struct probe_ops program_probe_ops = {start, time_out};
