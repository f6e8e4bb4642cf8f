"""
A tree whose boxes all hang on one switch. Packets between them can be counted and dropped there,
whereas what XDP sends or takes meets no filter of a box's own.
"""

import json

from testbed import chain


def racks_on_a_switch(bed, parents, homes):
    """Box n + 1 is below box parents[n] unless that is None, and host n uses box homes[n]."""
    bed.one_armed(len(homes), boxes=1 + len(parents))
    for child, number in zip(bed.boxes[1:], parents):
        if number is not None:
            child.parent, child.parent_addr = bed.boxes[number], bed.boxes[number].addr
    for host, number in zip(bed.hosts, homes):
        host.box_addr = bed.boxes[number].addr
    return bed


def lose_between_boxes(bed, percent):
    boxes = "{" + ", ".join(box.addr for box in bed.boxes) + "}"
    for box in bed.boxes:
        bed.switch.drop(f"ip daddr {boxes} numgen random mod 100 < {percent}",
                        f"ingress device {box.name}")


class Uplinks:
    """Counts the bytes between each box and its parent."""

    def __init__(self, bed):
        self.switch = bed.switch
        self.ways = [way for box in bed.boxes[1:] for way in [(box, box.parent), (box.parent, box)]]
        for number, (sender, receiver) in enumerate(self.ways):
            self.switch.nft(f"table netdev wall {{ counter way{number} {{ }}; }}\n" +
                            chain(f"ip daddr {receiver.addr} counter name way{number}",
                                  f"ingress device {sender.name}"))

    def take(self):
        """The bytes since the last time: up and down for each box but the root, in turn."""
        rows = json.loads(self.switch.run("nft", "--json", "reset", "counters").stdout)["nftables"]
        counts = {row["counter"]["name"]: row["counter"]["bytes"] for row in rows
                  if "counter" in row}
        return [counts[f"way{number}"] for number in range(len(self.ways))]
