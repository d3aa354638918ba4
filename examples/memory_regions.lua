-- Which regions of memory miss the cache most? perfbpf examples/memory_regions.lua -- sort big.txt
function pb.on_note() end -- the result prints them

print(assert(pb.memory(target)))
