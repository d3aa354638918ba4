local texts = {}
for _, name in ipairs { "print", "tostring", "format" } do
  texts[name] = function(lowering) lowering:refuse("%s cannot run in the kernel", name) end
end
return texts
