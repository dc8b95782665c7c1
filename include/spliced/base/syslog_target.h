// Where syslog messages go, and how one is sent. libc's syslog() can block, and knows no UDP.
#pragma once

#include "spliced/base/address.h"

#define SYSLOG_PREFIX "syslog:"

// The first is the default. Ends with NULL.
extern const char *const syslog_facility_words[];

// A zeroed one means that the log does not go to syslog.
struct syslog_target {
    struct address address;
    unsigned facility; // an index into syslog_facility_words
    const char *tag;   // a string literal
};

static inline bool syslog_target_is_set(const struct syslog_target *target)
{
    return target->address.length > 0;
}

// Parses what follows "syslog:", which is `local`, `IP`, `IP:PORT` or `unix:/PATH`. The failure's
// message never repeats `word`.
int syslog_address_parse(const char *word, struct address *address, struct failure *failure);

// The target that a conf's valid word names. Zeroed unless the word starts with "syslog:".
struct syslog_target syslog_target_of(const char *word, unsigned facility, const char *tag);

// Returns a descriptor or a negative errno. Needs no syslog daemon to be running.
int syslog_open(const struct syslog_target *target);

// Sends a line, given without its newline. It may start with a severity, as in "<4>", and is
// otherwise informational. Returns 0 or a negative errno: -EAGAIN after a short wait for room.
int syslog_send(int fd, const struct syslog_target *target, const char *line, size_t length);

// How many earlier UDP messages an ICMP error has reported as undelivered since the last call.
// Call it before each send, which such an error would otherwise fail.
unsigned syslog_take_undelivered(int fd, const struct syslog_target *target);
