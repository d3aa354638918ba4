#!/bin/sh
# Two clients of the server at ./redis.sock, for about a second. See docs/investigations.md.
exec >/dev/null
redis-cli -s redis.sock -r 500 -i 0.001 get user:7 &
redis-cli -s redis.sock -r 10 -i 0.05 keys 'session:*'
wait
