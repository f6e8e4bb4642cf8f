libweir-rpc(3) "Weir @VERSION@" "Weir"

# NAME

libweir-rpc - typed requests over UDP, which a Weir box can schedule

# SYNOPSIS

```
#include <weir/rpc.h>
```

Compile and link with *pkg-config --cflags --libs libweir*.

# DESCRIPTION

A client and a server for the *weir* protocol of *weir*(8). They work without a
box too. Requests of one type should cost about the same. Neither side needs
privileges, and neither survives *fork*(2). Nothing is authenticated or
encrypted.

@declare WEIR_RPC_PART_BYTES WEIR_RPC_MAX_PARTS WEIR_RPC_MAX_BYTES

A message's parts leave in one burst, and losing one loses the message.

Set the field _sz_ of each struct that has one to its size, and zero the fields
that you do not use.

## Clients

@declare weir_rpc_client_opts weir_rpc_client_open

Opens a client, which one thread at a time may use.

@declare weir_rpc_reply weir_rpc_call

Sends a request once, and waits up to _timeout\_ms_ for its reply, or a second if
that is 0. After -ETIMEDOUT it may or may not have run. A reply that does not fit
gives -EOVERFLOW, its first bytes and its whole length. The client still works
after any failure.

@declare weir_rpc_client_close

Frees _client_, which may be NULL.

## Servers

@declare weir_rpc_request weir_rpc_handler

The handler writes up to *WEIR_RPC_MAX_BYTES* at _reply_, and returns how many.
Any larger result sends no reply. Workers call it at the same time, with
asynchronous signals blocked.

@declare weir_rpc_mode weir_rpc_reservation WEIR_RPC_NO_BOUNCE

A reservation keeps workers for some types. The types of earlier reservations may
borrow them while they are idle.

@declare weir_rpc_server_opts weir_rpc_server_open

Returns once the server is listening and its workers have been started.

@declare weir_rpc_stats weir_rpc_server_stats

Gives the server's totals. It is safe from any thread.

@declare weir_rpc_server_stop

Running requests are answered, and no more are started. It does not wait. It is
safe from any thread, a worker included, and from a signal handler.

@declare weir_rpc_server_close

Stops _server_, which may be NULL, waits for its workers and frees it. A handler
must not call it.

# RETURN VALUE

0 or a negative errno. *weir_last_error*(3) then says what went wrong.

# EXAMPLES

On the box, for a server with two workers:

```
weir service add echo --listen 10.0.0.1:7000 --protocol weir
weir backend add echo 10.0.0.5:7000-7001
```

# SEE ALSO

*weir*(8), *libweir*(3)
