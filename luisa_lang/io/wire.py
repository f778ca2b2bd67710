"""The mailbox, in memory that the host and the device share. Positions and sizes are in 8-byte words.

A thread takes a ticket, waits until the ring has room for it, fills its slot, and releases its first word.
The host takes the slots in order and frees each at once, so a full ring never waits for an operation.
To ask for a reply a thread posts another message, and then watches its own inbox.
"""

# In the device's own memory
TICKETS, SLOTS, INBOX_WORDS = range(3)

# The mailbox begins with the count of messages taken, or `STOP`. The ring and then the inboxes follow.
TAKEN, RING = 0, 16
STOP = -1

# A slot's first word is its ticket plus one. The site says how the host is to read the rest.
SITE, THREAD, PAYLOAD, SLOT_WORDS = 1, 2, 3, 64

# Two sites that every kernel has. A piece of a string is whether it is the first, where its bytes start and
# end in the words that follow, and those words. The other asks for more of a reply.
PIECE, MORE = 0, 1
PIECE_HEAD = 3
PIECE_WORDS = SLOT_WORDS - PAYLOAD - PIECE_HEAD

# An inbox's first word is the ticket that it answers plus one, or `STOP`.
STATUS, SIZE, NUMBERS, DATA = 1, 2, 3, 8
BURST = 8  # words that a thread loads together; an inbox's data is a multiple of it
