"""What a kind of card is. `ascend/` has all that is particular to Huawei's."""
