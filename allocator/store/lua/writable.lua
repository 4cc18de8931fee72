-- Writes nothing. But it does not say so in its flags, so Redis refuses it whenever it would refuse a write.

return 1
