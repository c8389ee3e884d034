# Several sets as one: '+data.sources={old:{_target_:framework.sources.Voc,root:A},new:{...}}'
_target_: framework.sources.Mixture
range: auto
