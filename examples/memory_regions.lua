-- Which regions of a command's memory miss the cache most? lua5.4 examples/memory_regions.lua sort big.txt
local pb = require "perfbpf"
function pb.on_note() end -- the result prints them

local command = #arg > 0 and { table.unpack(arg) } or { "sh", "-c", "seq 500000 | sort -r | gzip >/dev/null" }
print(assert(pb.memory { command = command }))
