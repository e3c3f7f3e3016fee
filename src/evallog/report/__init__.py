"""Results as people read them: blocks of text and tables, and the pages made from them."""
