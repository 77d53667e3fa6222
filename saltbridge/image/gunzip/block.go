package gunzip

import "slices"

func (r *Reader) readBlockHeader() error {
	const stored, fixed, dynamic = 0, 1, 2
	r.lastBlock = r.take(1) == 1
	r.next = (*Reader).inflate
	switch r.take(2) {
	case stored:
		r.alignToByte()
		r.storedLeft, r.next = r.take(16), (*Reader).copyStored
		if r.take(16) == r.storedLeft^0xffff {
			return nil
		}
	case fixed:
		if r.tablesFixed = r.tablesFixed || r.buildTables(fixedLengths, len(literalSymbols)); r.tablesFixed {
			return nil
		}
	case dynamic:
		if r.tablesFixed = false; r.readTables() {
			return nil
		}
	}
	return errData
}

func (r *Reader) endBlock() {
	r.next = (*Reader).readBlockHeader
	if r.lastBlock {
		r.next = (*Reader).readTrailer
	}
}

func (r *Reader) copyStored() error {
	// Asking for one byte at least makes a stream that was cut short overrun.
	start := r.bit / 8
	n := copy(r.out[r.outEnd:outSize], r.in[start:][:min(r.storedLeft, max(r.inEnd-start, 1))])
	r.bit, r.outEnd, r.storedLeft = r.bit+8*n, r.outEnd+n, r.storedLeft-n
	if r.storedLeft == 0 {
		r.endBlock()
	}
	return nil
}

// fixedLengths are those of the literals and lengths, then of the distances.
var fixedLengths = slices.Concat(
	slices.Repeat([]uint8{8}, 144), slices.Repeat([]uint8{9}, 112), slices.Repeat([]uint8{7}, 24), slices.Repeat([]uint8{8}, 8),
	slices.Repeat([]uint8{5}, 32))

func (r *Reader) buildTables(lengths []uint8, literals int) bool {
	return build(r.literals[:], literalBits, lengths[:literals], literalSymbols[:]) &&
		build(r.distances[:], distanceBits, lengths[literals:], distanceSymbols[:])
}

var lengthOrder = [...]uint8{16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15}

// readTables reads a block's code lengths, which have a code of their own.
func (r *Reader) readTables() bool {
	const maxLiterals, maxDistances = 286, 30
	literals, distances, listed := 257+r.take(5), 1+r.take(5), 4+r.take(4)
	var ownLengths [len(lengthOrder)]uint8
	for _, symbol := range lengthOrder[:listed] {
		ownLengths[symbol] = uint8(r.take(3))
	}
	var table [1 << lengthBits]entry
	if literals > maxLiterals || distances > maxDistances || !build(table[:], lengthBits, ownLengths[:], lengthSymbols[:]) {
		return false
	}

	lengths := make([]uint8, 0, 512)
	for len(lengths) < literals+distances {
		e := table[r.peek()%(1<<lengthBits)]
		r.bit += int(e.consumed())
		length, count := uint8(e.value()), 1
		switch {
		case e&isInvalid != 0, length == 16 && len(lengths) == 0:
			return false
		case length == 16:
			length, count = lengths[len(lengths)-1], 3+r.take(2)
		case length == 17:
			length, count = 0, 3+r.take(3)
		case length == 18:
			length, count = 0, 11+r.take(7)
		}
		for range count {
			lengths = append(lengths, length)
		}
	}
	return len(lengths) == literals+distances && r.buildTables(lengths, literals)
}
