spliced(8)

# NAME

spliced - a TCP and unix socket reverse proxy that moves bytes with splice

# SYNOPSIS

*spliced* [*-t* | *-T*] [*-c* _FILE_]

*spliced* *--listen* _ADDR_ *--to* _ADDR_ [*--to* _ADDR_]... [*--mirror* _PATH_|*-*]

# DESCRIPTION

*spliced* accepts clients, connects each to a server, and relays both streams.
Streams move from socket to pipe to socket with *splice*(2), and small messages
by a copy, which costs less for them. A mirror writes the relayed bytes to a
file or FIFO and never makes traffic wait.

The end of one stream is passed on while the other goes on. A reset is passed on
as a reset, after the bytes that came before it, or once their receiver has
taken none for 30 seconds. Whenever *spliced* itself cuts a connection, by a
timeout or by being killed, both peers get a reset and never a clean end. Unix
sockets have no reset, so a peer on one sees a plain close.

*spliced* runs in the foreground and logs to standard error. When every listener
is bound it writes one line that contains *ready*, at any log level.

# OPTIONS

*-c*, *--conf* _FILE_
	Read _FILE_, described in *spliced.conf*(5). The default is
	_/etc/spliced/spliced.conf_. With *-*, read standard input. A conf that comes
	through a pipe can be read only once, so a reload or an upgrade is refused.
	A file on standard input can be reloaded, but an upgrade needs its path.

*-t*, *--check*
	Check the conf and the files that it names, and exit. Nothing is bound or
	resolved. All errors are shown, each with its place.

*-T*, *--print*
	As *-t*, and print the effective conf with every default. The output is
	itself a valid conf.

*--show-secrets*
	Show secrets, such as values read with *${file:*_PATH_*}*, in *-T*, errors
	and logs.

*--listen* _ADDR_
	Run with no conf file, and accept clients on _ADDR_. May be repeated.

*--to* _ADDR_
	Send those clients to _ADDR_. If it is repeated, the servers take turns.

*--mirror* _PATH_|*-*
	Write the traffic as pcapng to the file or existing FIFO _PATH_. With *-*,
	print it as text on standard output. An earlier capture in the file is added
	to, and any other content is first renamed to _PATH_*.saved-*_NUMBER_.

*-h*, *--help*
	Show a summary of the options.

*-V*, *--version*
	Show the version.

_ADDR_ is *1.2.3.4:80*, *[::1]:80*, *name:80*, *unix:*_PATH_ or
*unix:@*_NAME_. To listen on every IPv4 and IPv6 address, write \*:80.

# SIGNALS

*TERM*, *INT*
	Wait for the conf's *drain-delay*, then stop accepting, and exit when the last
	connection has ended. At its *drain-timeout*, or at a second such signal,
	reset the rest and exit.

*HUP*
	Reload the conf. Open connections live on. If the reload fails, nothing
	changes and the log says why.

*USR1*
	Reopen the access log and capture files.

*USR2*
	Upgrade: exec the program that is now at the path from which *spliced* was
	started. It reads the conf again and takes over every connection, with the
	same PID. If it cannot, the old one serves on and the log says why. TLS
	connections finish in a child, named *spliced-finish*.

As PID 1, *spliced* takes the same signals and reaps orphaned processes.

# SANDBOX

Before it serves anyone, *spliced* sets no_new_privs, so that setuid bits and
file capabilities grant nothing, and loads a *seccomp*(2) filter. Both hold for
every thread and every *check exec* program, 32-bit ones too, with or without
*user*. These system calls then fail with EPERM:

- tracing other processes, and reaching their memory or descriptors
- loading modules or a kernel, rebooting, swap, accounting and I/O ports
- mounting, changing the root, and opening files by handle
- making or entering namespaces
- keyrings
- setting or adjusting clocks
- *userfaultfd*(2), *perf_event_open*(2) and *io_uring_setup*(2)

*clone3*(2) fails with ENOSYS, upon which the C library uses *clone*(2).

The sandbox does not limit files or the network, so it is no substitute for
*user*. Where the kernel or a container refuses seccomp, *spliced* warns once and
runs without the filter. *sandbox off* in the conf turns both parts off.

# ENVIRONMENT

*SPLICED_CONTROL*, *XDG_RUNTIME_DIR*
	Where the control socket goes if the conf has no *control*. See
	*spliced.conf*(5).

*NOTIFY_SOCKET*
	Where to report being ready, reloading and stopping, as *sd_notify*(3) does.

*WATCHDOG_USEC*, *WATCHDOG_PID*
	Feed the watchdog three times in this period, while every worker answers.

*LISTEN_FDS*, *LISTEN_FDNAMES*, *LISTEN_PID*
	The sockets for *bind systemd:*_NAME_.

*JOURNAL_STREAM*
	If this names standard error, log lines carry a priority and no time.

*SPLICED_UPGRADE*, *SPLICED_UPGRADE_FAILURE*, *SPLICED_STREAMS*, *SPLICED_FIRST_DESCRIPTOR_LIMIT*
	Set by *spliced* for the program that an upgrade puts in its place, which it
	first tries with the option *--upgrade-trial*. None is for use by hand.

# EXIT STATUS

*0*
	Done.

*1*
	Failed, for instance because a port is in use.

*2*
	Wrong arguments, such as a bad address or path after *--listen*, *--to* or
	*--mirror*.

*78*
	Bad conf.

# EXAMPLES

Watch what clients say to a local Redis:

```
spliced --listen 127.0.0.1:6380 --to 127.0.0.1:6379 --mirror -
```

Watch PostgreSQL traffic live in Wireshark:

```
mkfifo pg.fifo
spliced --listen :6432 --to localhost:5432 --mirror pg.fifo &
wireshark -k -i pg.fifo
```

# SEE ALSO

*spliced.conf*(5), *splicectl*(8), *splice*(2), *tee*(2)
