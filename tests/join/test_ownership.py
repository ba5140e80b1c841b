import random

from aiokafka.partitioner import murmur2

from gesa.join.ownership import partitions, slots


def test_partitions_are_those_of_the_java_client():
    dice = random.Random(1)
    keys = [dice.randbytes(dice.randrange(70)) for _ in range(2000)]
    assert partitions(keys, 12).tolist() == [(murmur2(key) & 0x7FFFFFFF) % 12 for key in keys]


def test_slots_never_change():
    assert slots(["ep-1", "é"], 8) == [1805457878511532, 2242540031995121]
