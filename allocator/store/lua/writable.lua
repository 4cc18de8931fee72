-- Fails whenever Redis would refuse a write: it writes nothing, but does not say so in its flags.
-- KEYS: any key of the node to try.

return 1
