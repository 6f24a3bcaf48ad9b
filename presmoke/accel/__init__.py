"""What a kind of card is: the Protocol in `base`, and `ascend` and `virtual` behind it.

Other packages get a back end from `backends`, and read error codes with `codes`. Keepers load
those codes, so this file imports nothing.
"""
