-- The value of pb.STOP.
return setmetatable({}, {
  __name = "perfbpf.STOP",
  __tostring = function() return "pb.STOP" end,
})
