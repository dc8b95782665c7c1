#include "ctl/ui/screen.h"

#include <errno.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <termios.h>

#include "ctl/ui/output.h"

// The alternate screen, with no cursor.
#define ENTER "\033[?1049h\033[?25l"
#define LEAVE "\033[m\033[?25h\033[?1049l"

static struct termios saved_modes;
static bool has_keyboard;
static volatile sig_atomic_t is_taken;
static int signal_fd = -1;
static int events_fd = -1;

static void put(const char *bytes)
{
    for (size_t left = strlen(bytes); left > 0;) {
        ssize_t written = write(STDOUT_FILENO, bytes, left);
        if (written <= 0)
            return;
        bytes += written;
        left -= (size_t)written;
    }
}

static void take_terminal(void)
{
    is_taken = true;
    struct termios modes = saved_modes;
    modes.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    modes.c_cc[VMIN] = 1;
    modes.c_cc[VTIME] = 0;
    if (has_keyboard)
        tcsetattr(STDIN_FILENO, TCSANOW, &modes);
    put(ENTER);
}

// Safe in a signal handler.
static void restore_terminal(void)
{
    if (!is_taken)
        return;
    put(LEAVE);
    if (has_keyboard)
        tcsetattr(STDIN_FILENO, TCSANOW, &saved_modes);
    is_taken = false;
}

static void on_fatal_signal(int number)
{
    int error = errno;
    restore_terminal();
    raise(number);
    errno = error;
}

static void catch_fatal_signals(void)
{
    static const int numbers[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGILL,  SIGABRT, SIGBUS,  SIGFPE,
                                  SIGUSR1, SIGSEGV, SIGUSR2, SIGPIPE, SIGALRM, SIGTERM, SIGXCPU};
    struct sigaction action = {.sa_handler = on_fatal_signal, .sa_flags = (int)SA_RESETHAND};
    for (size_t i = 0; i < ARRAY_LENGTH(numbers); i++) {
        struct sigaction old;
        if (sigaction(numbers[i], NULL, &old) == 0 && old.sa_handler != SIG_IGN)
            sigaction(numbers[i], &action, NULL);
    }
}

bool screen_is_possible(void)
{
    const char *terminal = getenv("TERM");
    return isatty(STDOUT_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
}

static int watch(int fd)
{
    return epoll_ctl(events_fd, EPOLL_CTL_ADD, fd,
                     &(struct epoll_event){.events = EPOLLIN, .data.fd = fd});
}

int screen_open(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGWINCH);
    sigaddset(&signals, SIGTSTP);
    sigaddset(&signals, SIGCONT);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    has_keyboard = tcgetattr(STDIN_FILENO, &saved_modes) == 0;
    signal_fd = signalfd(-1, &signals, SFD_CLOEXEC);
    events_fd = signal_fd < 0 ? -1 : epoll_create1(EPOLL_CLOEXEC);
    if (events_fd < 0 || watch(signal_fd) < 0 || (has_keyboard && watch(STDIN_FILENO) < 0)) {
        int error = -errno;
        screen_close();
        return error;
    }
    catch_fatal_signals();
    take_terminal();
    return events_fd;
}

void screen_close(void)
{
    restore_terminal();
    close_fd(&signal_fd);
    close_fd(&events_fd);
}

static const struct {
    const char *ending; // after ESC [ or ESC O
    enum key key;
} sequences[] = {
    {"A", KEY_UP},       {"B", KEY_DOWN},  {"C", KEY_RIGHT},    {"D", KEY_LEFT},
    {"H", KEY_HOME},     {"1~", KEY_HOME}, {"7~", KEY_HOME},    {"F", KEY_END},
    {"4~", KEY_END},     {"8~", KEY_END},  {"5~", KEY_PAGE_UP}, {"6~", KEY_PAGE_DOWN},
    {"Z", KEY_BACK_TAB},
};

// Takes one key off the front of the string. Returns 0 for a sequence that is not known.
static int take_key(const char **input)
{
    const char *at = *input;
    if (at[0] != KEY_ESCAPE || (at[1] != '[' && at[1] != 'O')) {
        (*input)++;
        return *at == '\r' ? KEY_ENTER : *at == '\b' ? KEY_BACKSPACE : (unsigned char)*at;
    }
    at += 2;
    size_t length = strspn(at, "0123456789;");
    *input = at + length + (at[length] != '\0');
    for (size_t i = 0; i < ARRAY_LENGTH(sequences); i++)
        if (strncmp(at, sequences[i].ending, length + 1) == 0)
            return (int)sequences[i].key;
    return 0;
}

static bool read_keys(bool (*on_key)(int key, void *argument), void *argument)
{
    char bytes[4096];
    ssize_t length = read(STDIN_FILENO, bytes, sizeof(bytes) - 1);
    if (length <= 0)
        return false;
    bytes[length] = '\0';
    for (const char *at = bytes; at < bytes + length;) {
        int key = take_key(&at);
        if (key && !on_key(key, argument))
            return false;
    }
    return true;
}

bool screen_handle_keys(bool (*on_key)(int key, void *argument), void *argument)
{
    struct epoll_event event;
    if (epoll_wait(events_fd, &event, 1, 0) < 1)
        return true;
    if (event.data.fd == STDIN_FILENO)
        return read_keys(on_key, argument);
    struct signalfd_siginfo caught;
    if (read(signal_fd, &caught, sizeof(caught)) != sizeof(caught) || caught.ssi_signo == SIGWINCH)
        return true;
    if (caught.ssi_signo == SIGTSTP) {
        restore_terminal();
        raise(SIGSTOP);
    }
    take_terminal();
    return true;
}

static bool is_not_quit(int key, UNUSED void *argument)
{
    return key != 'q' && key != 'Q';
}

bool screen_handle_events(void)
{
    return screen_handle_keys(is_not_quit, NULL);
}

bool screen_has_unicode(void)
{
    static const char *const names[] = {"LC_ALL", "LC_CTYPE", "LANG"};
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
        const char *locale = getenv(names[i]);
        if (locale && *locale)
            return strcasestr(locale, "utf-8") || strcasestr(locale, "utf8");
    }
    return false;
}

struct screen_size screen_size(void)
{
    struct winsize size = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    return (struct screen_size){size.ws_col ? size.ws_col : 80, size.ws_row ? size.ws_row : 24};
}

void screen_draw(const char *lines)
{
    struct screen_size size = screen_size();
    AUTO_TEXT struct text frame = {0};
    for (size_t row = 1; row <= size.rows; row++) {
        size_t length = strcspn(lines, "\n");
        // Erasing after a full line would remove its last character.
        text_printf(&frame, "\033[%zuH\033[K", row);
        output_add_clipped(&frame, lines, length, size.columns);
        lines += length + (lines[length] != '\0');
    }
    if (!frame.failed)
        put(text_string(&frame));
}
