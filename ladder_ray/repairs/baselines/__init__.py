"""The published training methods that LADDER compares with (its appendix B.4). No default uses them."""
