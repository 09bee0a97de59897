"""A quasi-static model of objects that slide and never tip, about 100 times cheaper than the simulator.

It labels training data, rescores the best pushes, and forecasts the target's displacement for the shield. No
episode is executed or evaluated in it.
"""
